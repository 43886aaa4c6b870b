#pragma once

#include <span>

#include "absl/functional/function_ref.h"
#include "tessera/collectives/communicator.h"
#include "tessera/collectives/transport.h"

namespace tessera::internal {

// NCCL runs each segment of a collective as a ring of its own, whose latency grows with the number
// of ranks. This copies the small segments through one buffer, so that they pay it once. All
// process groups on a stream share the buffer, which grows to the largest size needed and stays.
class Coalescer {
 public:
  // A segment is small if it has fewer than `small_bytes` for each rank.
  Coalescer(Stream& stream, int64_t small_bytes) : stream_(stream), small_bytes_(small_bytes) {}
  ~Coalescer();
  Coalescer(const Coalescer&) = delete;
  Coalescer& operator=(const Coalescer&) = delete;

  // Calls `queue` once, with one segment in place of the small ones, between the copies in and out.
  // All-to-alls have no ring, and pass unchanged.
  void Run(CollectiveKind kind, std::span<const Segment> segments, int rank, int ranks,
           absl::FunctionRef<void(std::span<const Segment>)> queue);

 private:
  Tensor Buffer(const Shape& shape, DType dtype);

  Stream& stream_;
  int64_t small_bytes_;
  Tensor buffer_;
};

}  // namespace tessera::internal
