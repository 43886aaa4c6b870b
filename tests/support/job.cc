#include "tessera/tests/support/job.h"

#include <chrono>
#include <thread>

#include "tessera/collectives/placement.h"
#include "tessera/tensor/cpu/backend.h"
#include "tessera/tensor/kernels/random.h"
#include "tessera/tests/support/test_device.h"

namespace tessera::testing {
namespace {

class DelayedQueue : public Queue {
 public:
  DelayedQueue(std::unique_ptr<Queue> queue, uint64_t key) : queue_(std::move(queue)), key_(key) {}

  void Submit(const char* name, KernelTask task) override {
    // The key also decides how often this queue pauses, so that some streams lag all the time.
    const uint64_t draw = kernels::Mix(key_, submitted_++);
    if (draw % (2 + key_ % 32) == 0) {
      queue_->Submit("Delay", [pause = std::chrono::microseconds(draw / 64 % 300)](const auto&) {
        std::this_thread::sleep_for(pause);
      });
    }
    queue_->Submit(name, std::move(task));
  }
  std::shared_ptr<const Marker> Record() override { return queue_->Record(); }
  void Wait(std::shared_ptr<const Marker> marker) override { queue_->Wait(std::move(marker)); }
  Stamp TakeStamp() override { return queue_->TakeStamp(); }

 private:
  std::unique_ptr<Queue> queue_;
  uint64_t key_;
  int64_t submitted_ = 0;
};

class DelayedBackend : public cpu::CpuBackend {
 public:
  explicit DelayedBackend(uint64_t seed) : CpuBackend(1), seed_(seed) {}

  std::unique_ptr<Queue> NewQueue(const std::string& name, StreamRole role) override {
    return std::make_unique<DelayedQueue>(CpuBackend::NewQueue(name, role),
                                          kernels::Mix(seed_, name));
  }
  std::unique_ptr<Backend> NewHostBackend() override {
    return std::make_unique<DelayedBackend>(seed_);
  }

 private:
  uint64_t seed_;
};

std::shared_ptr<Device> NewDevice(const TestMeshOptions& options) {
  const DeviceOptions device{.memory_limit = options.memory_limit, .observer = options.observer};
  if (options.delay_seed != 0 && TestDeviceKind() == DeviceKind::kCpu) {
    const uint64_t seed = kernels::Mix(options.delay_seed, options.world->rank());
    return internal::CreateDevice(std::make_unique<DelayedBackend>(seed), device);
  }
  auto placement =
      OpenDevice(*options.world, {.kind = TestDeviceKind(), .threads = 1, .device = device});
  TESSERA_CHECK(placement.ok(), placement.status().message());
  return placement->device;
}

}  // namespace

std::shared_ptr<Mesh> NewTestMesh(const TestMeshOptions& options) {
  auto mesh = Mesh::Create(options.world, NewDevice(options), options.mesh);
  TESSERA_CHECK(mesh.ok(), mesh.status().message());
  return *mesh;
}

}  // namespace tessera::testing
