#include "tessera/tensor/cpu/backend.h"

#include "absl/strings/str_cat.h"
#include "tessera/tensor/cpu/worker_queue.h"

namespace tessera::cpu {

std::string CpuBackend::Describe() const {
  return absl::StrCat("the CPU (", threads_, threads_ == 1 ? " thread)" : " threads)");
}

std::byte* CpuBackend::AllocateSegment(int64_t bytes) { return MapPages(bytes); }

void CpuBackend::FreeSegment(std::byte* data, int64_t bytes) { UnmapPages(data, bytes); }

std::unique_ptr<Queue> CpuBackend::NewQueue(const std::string& name, StreamRole role) {
  return NewWorkerQueue(name, role == StreamRole::kCompute ? threads_ : 1);
}

std::unique_ptr<Backend> CpuBackend::NewHostBackend() {
  return std::make_unique<CpuBackend>(threads_);
}

}  // namespace tessera::cpu
