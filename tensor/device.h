#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "tessera/tensor/backend.h"
#include "tessera/tensor/memory.h"
#include "tessera/tensor/stream.h"

namespace tessera {

class Allocator;

struct DeviceOptions {
  int64_t memory_limit = 0;            // On reserved bytes; 0 means none.
  std::shared_ptr<Observer> observer;  // Such as a `StreamChecker`.
};

// A backend with its pool and its compute stream. Every tensor on it shares its ownership. One
// thread, the training thread, drives a device and all of its streams and tensors.
class Device : public std::enable_shared_from_this<Device> {
 public:
  static std::shared_ptr<Device> Create(std::unique_ptr<Backend> backend,
                                        DeviceOptions options = {});
  static std::shared_ptr<Device> Cpu(int threads = 1, DeviceOptions options = {});
  ~Device();

  const DeviceTraits& traits() const { return traits_; }
  DeviceKind kind() const { return traits_.kind; }
  std::string Describe() const { return backend_->Describe(); }

  // The stream that owns the pool and runs the model.
  Stream& compute() { return *compute_; }

  // The host as seen from this device: a CPU device with pinned memory, for staging and offload.
  // It is distinct from this device even when this one is a CPU, so that both take the same path.
  Device& host();
  bool IsHost(const Device& other) const { return &other == host_.get(); }

  const MemoryStats& memory() const;
  Allocator& allocator() { return *allocator_; }
  Backend& backend() { return *backend_; }
  const std::shared_ptr<Observer>& observer() const { return observer_; }

 private:
  Device(std::unique_ptr<Backend> backend, DeviceOptions options, const char* stream_name);

  // In the order of their dependence: the stream drains before any memory goes.
  std::unique_ptr<Backend> backend_;
  DeviceTraits traits_;
  std::shared_ptr<Observer> observer_;
  std::unique_ptr<Allocator> allocator_;
  std::shared_ptr<Device> host_;
  std::unique_ptr<Stream> compute_;
};

}  // namespace tessera
