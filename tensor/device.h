#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "tessera/tensor/kernel.h"
#include "tessera/tensor/memory.h"
#include "tessera/tensor/stream.h"

namespace tessera {

class Allocator;
class Backend;
class Device;

// All that has been queued on a device's streams.
struct Work {
  int64_t operations = 0;
  double flops = 0;              // Of matrix products.
  int64_t sent_bytes = 0;        // To other ranks.
  int64_t copied_bytes = 0;      // To and from the host.
  int64_t misaligned_gemms = 0;  // In bf16, with a size or a stride that is no multiple of 8.
};

struct DeviceOptions {
  int64_t memory_limit = 0;            // On reserved bytes; 0 means none.
  std::shared_ptr<Observer> observer;  // Such as a `StreamChecker`.
  // Allows cuDNN's faster backward of attention, with which two runs differ in their last bits.
  bool nondeterministic = false;
};

namespace internal {
std::shared_ptr<Device> CreateDevice(std::unique_ptr<Backend> backend, DeviceOptions options = {});
Allocator& AllocatorOf(Device& device);
Backend& BackendOf(Device& device);
}  // namespace internal

// A backend with its pool and its compute stream. Every tensor on it shares its ownership. One
// thread, the training thread, drives a device and all of its streams and tensors.
class Device : public std::enable_shared_from_this<Device> {
 public:
  static std::shared_ptr<Device> Cpu(int threads = 1, DeviceOptions options = {});
  ~Device();

  const DeviceTraits& traits() const { return traits_; }
  bool nondeterministic() const { return nondeterministic_; }
  DeviceKind kind() const { return traits_.kind; }
  std::string Describe() const;
  // Throws `ValueUnknown` if the device is dry. `reader` names who wants to know.
  void RequireValues(const char* reader) const;

  // The stream that owns the pool and runs the model.
  Stream& compute() { return *compute_; }

  // The host as seen from this device: a CPU device with pinned memory, for staging and offload.
  // It is distinct from this device even when this one is a CPU, so that both take the same path.
  Device& host();
  bool IsHost(const Device& other) const { return &other == host_.get(); }

  const MemoryStats& memory() const;
  MemorySnapshot Snapshot() const;
  // Starts every high-water mark again from the present value.
  void ResetPeaks();
  Work& work() { return work_; }
  Observers& observers() { return *observers_; }

 private:
  friend class Stream;
  friend std::shared_ptr<Device> internal::CreateDevice(std::unique_ptr<Backend> backend,
                                                        DeviceOptions options);
  friend Allocator& internal::AllocatorOf(Device& device);
  friend Backend& internal::BackendOf(Device& device);

  Device(std::unique_ptr<Backend> backend, int64_t memory_limit,
         std::shared_ptr<Observers> observers, const char* stream_name);

  // In the order of their dependence: the stream drains before any memory goes.
  std::unique_ptr<Backend> backend_;
  DeviceTraits traits_;
  bool nondeterministic_ = false;
  Work work_;
  std::shared_ptr<Observers> observers_;
  std::unique_ptr<Allocator> allocator_;
  std::shared_ptr<Device> host_;
  std::unique_ptr<Stream> compute_;
};

}  // namespace tessera
