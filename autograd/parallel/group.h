#pragma once

#include <memory>
#include <span>
#include <string>
#include <utility>

#include "tessera/tensor/in_flight.h"
#include "tessera/tensor/tensor.h"

namespace tessera::parallel {

enum class Collective : uint8_t { kAllGather, kReduceScatter, kAllReduce, kUnevenAllToAll };

// As `Segment` in collectives/communicator.h.
struct Message {
  Tensor send;
  Tensor receive;
};

// A collective that has been queued. It keeps its tensors alive, and compute may use them after
// `Wait`, which the destructor calls too.
class [[nodiscard]] Pending {
 public:
  Pending() = default;
  Pending(Stream& compute, InFlight in_flight)
      : compute_(&compute), in_flight_(std::move(in_flight)) {}
  Pending(Pending&& other) noexcept { *this = std::move(other); }
  // The one that is replaced ends with `other`.
  Pending& operator=(Pending&& other) noexcept {
    std::swap(compute_, other.compute_);
    std::swap(in_flight_, other.in_flight_);
    return *this;
  }
  ~Pending() { Wait(); }

  void Wait();

 private:
  Stream* compute_ = nullptr;
  InFlight in_flight_;
};

// A context-, tensor- or expert-parallel process group, as ops see it. runtime/parallel.cc connects
// it to a mesh.
class Group {
 public:
  virtual ~Group() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // Queues a collective behind what compute has queued so far. `what` names the tensors in errors.
  Pending Start(Collective collective, const char* what, std::span<const Message> messages);
  // The same, and compute waits for it.
  void Run(Collective collective, const char* what, const Message& message) {
    Start(collective, what, {&message, 1}).Wait();
  }

  // The largest `value` of all ranks of the job, not only this group's. The host waits for them.
  virtual int64_t LargestOfJob(const char* what, int64_t value) = 0;

  // This thread's share of `internal::SideStreamOperations` that came from any group.
  static int64_t Operations();

 private:
  virtual Stream& stream() const = 0;
  virtual void Queue(Collective collective, const std::string& label,
                     std::span<const Message> messages) = 0;
};

// None is null, but some may have a single rank.
struct Groups {
  std::unique_ptr<Group> context;
  std::unique_ptr<Group> tensor;
  std::unique_ptr<Group> expert;
};

}  // namespace tessera::parallel
