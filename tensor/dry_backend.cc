#include "tessera/tensor/dry_backend.h"

#include "tessera/tensor/cpu/pages.h"
#include "tessera/tensor/cuda/arena_pieces.h"

namespace tessera {
namespace {

class DryMarker : public Marker {
 public:
  bool Done() const override { return true; }
  void Synchronize() const override {}
};

class DryQueue : public Queue {
 public:
  void Submit(const char* /*name*/, KernelTask /*task*/) override {}
  std::shared_ptr<const Marker> Record() override { return marker_; }
  void Wait(std::shared_ptr<const Marker> /*marker*/) override {}
  Stamp TakeStamp() override {
    return [] { return 0.0; };
  }

 private:
  std::shared_ptr<const Marker> marker_ = std::make_shared<DryMarker>();
};

class DryBackend : public Backend {
 public:
  DryBackend(DeviceTraits traits, bool has_arena) : traits_(traits), has_arena_(has_arena) {}

  DeviceTraits traits() const override { return traits_; }
  std::string Describe() const override {
    return traits_.kind == DeviceKind::kCpu ? "the CPU" : "a GPU";
  }
  // Blocks are identified by segment and offset, so all can share one address that is never read.
  std::byte* AllocateSegment(int64_t /*bytes*/) override { return &nowhere_; }
  void FreeSegment(std::byte* /*data*/, int64_t /*bytes*/) override {}
  std::byte* ResizeArena(int64_t /*bytes*/) override { return has_arena_ ? &nowhere_ : nullptr; }
  int64_t RoundArena(int64_t bytes) const override {
    return traits_.kind == DeviceKind::kCuda ? cuda::RoundToPieces(bytes)
                                             : Backend::RoundArena(bytes);
  }
  std::unique_ptr<Queue> NewQueue(const std::string& /*name*/, StreamRole /*role*/) override {
    return std::make_unique<DryQueue>();
  }
  std::unique_ptr<Backend> NewHostBackend() override {
    DeviceTraits host = traits_;
    host.kind = DeviceKind::kCpu;
    return std::make_unique<DryBackend>(host, has_arena_ && traits_.kind == DeviceKind::kCpu);
  }

 private:
  DeviceTraits traits_;
  bool has_arena_;  // False for a GPU's pinned host memory.
  std::byte nowhere_{};
};

}  // namespace

std::unique_ptr<Backend> NewDryBackend(DeviceKind kind, int threads) {
  return std::make_unique<DryBackend>(DeviceTraits{.kind = kind, .threads = threads, .dry = true},
                                      kind == DeviceKind::kCuda || cpu::Arena::IsPossible());
}

}  // namespace tessera
