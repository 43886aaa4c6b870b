#include "tessera/tensor/device.h"

#include <utility>

#include "tessera/tensor/allocator.h"
#include "tessera/tensor/cpu/backend.h"

namespace tessera {

std::shared_ptr<Device> Device::Create(std::unique_ptr<Backend> backend, DeviceOptions options) {
  return std::shared_ptr<Device>(new Device(std::move(backend), std::move(options), "compute"));
}

std::shared_ptr<Device> Device::Cpu(int threads, DeviceOptions options) {
  return Create(std::make_unique<cpu::CpuBackend>(threads), std::move(options));
}

Device::Device(std::unique_ptr<Backend> backend, DeviceOptions options, const char* stream_name)
    : backend_(std::move(backend)),
      traits_(backend_->traits()),
      observer_(std::move(options.observer)),
      allocator_(std::make_unique<Allocator>(
          *backend_, options.memory_limit,
          [this] { compute_->Drain("idle segments go back to the system"); })),
      compute_(std::make_unique<Stream>(*this, stream_name, StreamRole::kCompute)) {}

Device::~Device() = default;

Device& Device::host() {
  if (host_ == nullptr) {
    host_.reset(new Device(backend_->NewHostBackend(), {.observer = observer_}, "host"));
  }
  return *host_;
}

const MemoryStats& Device::memory() const { return allocator_->stats(); }

}  // namespace tessera
