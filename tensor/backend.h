// What differs between devices. Everything else in Tessera is written against these interfaces, and
// tests inject delays and faults by wrapping them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "tessera/tensor/kernel.h"
#include "tessera/tensor/stream.h"

namespace tessera {

// A point in a queue. Any thread may use it, also after the queue is gone.
class Marker {
 public:
  virtual ~Marker() = default;

  // Whether the work before the marker has ended, well or not. Never blocks or throws.
  virtual bool Done() const = 0;
  // Blocks until then, and throws the first error of that work.
  virtual void Synchronize() const = 0;
};

// Runs work in order, apart from the thread that submits it. Its destructor lets the work finish.
class Queue {
 public:
  virtual ~Queue() = default;

  // A CPU queue calls `task` later, on its worker. A CUDA queue calls it at once, and the task
  // enqueues device work. `name` is a string literal.
  virtual void Submit(const char* name, KernelTask task) = 0;
  virtual std::shared_ptr<const Marker> Record() = 0;
  // Holds later work back until `marker` is done. A CUDA queue that is given a CPU's marker blocks
  // the calling thread instead.
  virtual void Wait(std::shared_ptr<const Marker> marker) = 0;
  virtual Stamp TakeStamp() = 0;
};

struct SystemMemory {
  int64_t total_bytes = 0;
  int64_t free_bytes = 0;
};

// What this process has taken of a device's memory, whatever other processes have.
struct OwnMemory {
  int64_t bytes = 0;
  // If the driver does not tell processes apart, `bytes` is how much has been taken since the
  // device was opened, which leaves out the CUDA context.
  bool includes_context = true;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual DeviceTraits traits() const = 0;
  virtual std::string Describe() const = 0;

  // Memory aligned to `kAlignment`, or null when there is none.
  virtual std::byte* AllocateSegment(int64_t bytes) = 0;
  virtual void FreeSegment(std::byte* data, int64_t bytes) = 0;
  // A backend may have one segment more, the arena, which changes its size and never its place.
  // This returns its start, or null if it cannot have that size. It starts empty, and ends with the
  // backend.
  virtual std::byte* ResizeArena(int64_t /*bytes*/) { return nullptr; }
  // The least size that the arena can have and that holds `bytes`.
  virtual int64_t RoundArena(int64_t bytes) const { return RoundUp(bytes, 2 * kMiB); }
  // Of a device that has memory apart from the host's.
  virtual std::optional<SystemMemory> QueryMemory() const { return std::nullopt; }
  virtual std::optional<OwnMemory> QueryOwnMemory() const { return std::nullopt; }
  // Where a kernel has several implementations: a sentence for each that has been chosen so far.
  virtual std::set<std::string> DescribeKernels() const { return {}; }

  virtual std::unique_ptr<Queue> NewQueue(const std::string& name, StreamRole role) = 0;

  // A CPU backend whose memory this one can copy to and from asynchronously. It may outlive this.
  virtual std::unique_ptr<Backend> NewHostBackend() = 0;
};

}  // namespace tessera
