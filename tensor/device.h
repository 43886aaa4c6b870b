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

// Running totals of the work queued on a device's streams.
struct Work {
  int64_t operations = 0;
  double flops = 0;              // Matmul FLOPs only.
  int64_t sent_bytes = 0;        // To other ranks.
  int64_t copied_bytes = 0;      // To and from the host.
  int64_t misaligned_gemms = 0;  // bf16, with a size or stride that is not a multiple of 8.
};

struct DeviceOptions {
  int64_t memory_limit = 0;            // Caps reserved bytes; 0 means no cap.
  std::shared_ptr<Observer> observer;  // Such as a `StreamChecker`.
  // Allows cuDNN's faster backward of attention and convolution, which is not bitwise reproducible.
  bool nondeterministic = false;
};

namespace internal {
std::shared_ptr<Device> CreateDevice(std::unique_ptr<Backend> backend, DeviceOptions options = {});
Allocator& AllocatorOf(Device& device);
Backend& BackendOf(Device& device);
}  // namespace internal

// A backend with its caching allocator and compute stream. Every tensor on the device keeps it
// alive. One thread, the training thread, drives a device and all of its streams and tensors.
class Device : public std::enable_shared_from_this<Device> {
 public:
  static std::shared_ptr<Device> Cpu(int threads = 1, DeviceOptions options = {});
  ~Device();

  const DeviceTraits& traits() const { return traits_; }
  bool nondeterministic() const { return nondeterministic_; }
  DeviceKind kind() const { return traits_.kind; }
  std::string Describe() const;
  // Unlike the description, it differs between any two devices of a process: "device #1, the CPU (4
  // threads)", or "the host of" that. Devices are numbered in the order in which they were opened.
  const std::string& label() const { return label_; }
  // Throws `ValueUnknown` in a dry run. `reader` names the caller in the message.
  void RequireValues(const char* reader) const;

  // The stream that runs the model. Allocations and frees are ordered on it.
  Stream& compute() { return *compute_; }

  // The host as seen from this device: a CPU device with pinned memory, for staging and offload.
  // It is distinct from this device even when this one is a CPU, so that both take the same path.
  Device& host();
  bool IsHost(const Device& other) const { return &other == host_.get(); }

  const MemoryStats& memory() const;
  MemorySnapshot Snapshot() const;
  // Resets every peak statistic to its current value.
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

  // In dependency order, so that the stream drains before any memory is freed.
  std::unique_ptr<Backend> backend_;
  DeviceTraits traits_;
  std::string label_;
  bool nondeterministic_ = false;
  Work work_;
  std::shared_ptr<Observers> observers_;
  std::unique_ptr<Allocator> allocator_;
  std::shared_ptr<Device> host_;
  std::unique_ptr<Stream> compute_;
};

}  // namespace tessera
