#pragma once

#include "tessera/tensor/backend.h"
#include "tessera/tensor/cpu/pages.h"

namespace tessera::cpu {

// Memory from the OS, in huge pages if available, and a worker thread for each queue.
class CpuBackend : public Backend {
 public:
  explicit CpuBackend(int threads) : threads_(threads) {}

  DeviceTraits traits() const override { return {.kind = DeviceKind::kCpu, .threads = threads_}; }
  std::string Describe() const override;
  std::byte* AllocateSegment(int64_t bytes) override;
  void FreeSegment(std::byte* data, int64_t bytes) override;
  std::byte* ResizeArena(int64_t bytes) override { return arena_.Resize(bytes); }
  std::unique_ptr<Queue> NewQueue(const std::string& name, StreamRole role) override;
  std::unique_ptr<Backend> NewHostBackend() override;

 private:
  int threads_;
  Arena arena_;
};

}  // namespace tessera::cpu
