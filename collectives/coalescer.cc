#include "tessera/collectives/coalescer.h"

#include <algorithm>
#include <vector>

#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/launch.h"

namespace tessera::internal {
namespace {

// A larger segment, such as an embedding, would make the buffer cost more than a latency is worth.
constexpr int64_t kLargestSegment = 256 * kMiB;

// What one rank contributes to an all-gather, or gets from a reduction.
int64_t PartOf(const Segment& segment) {
  return std::min(segment.send.elements(), segment.receive.elements());
}

// Parts start at multiples of 16 bytes, for vector loads. Nothing reads the gaps' results.
int64_t RoomOf(const Segment& segment) {
  return RoundUp(PartOf(segment), 16 / SizeOf(segment.send.dtype()));
}

}  // namespace

Coalescer::~Coalescer() {
  if (buffer_) stream_.Drain("queued collectives use the coalescing buffer");
}

void Coalescer::Run(CollectiveKind kind, std::span<const Segment> segments, int rank, int ranks,
                    absl::FunctionRef<void(std::span<const Segment>)> queue) {
  std::vector<Segment> small;
  std::vector<Segment> queued;
  int64_t columns = 0;
  for (const Segment& segment : segments) {
    const int64_t bytes = std::max(segment.send.bytes(), segment.receive.bytes());
    const bool joins = bytes > 0 && bytes <= kLargestSegment && bytes / ranks < small_bytes_ &&
                       (small.empty() || small.front().send.dtype() == segment.send.dtype());
    (joins ? small : queued).push_back(segment);
    if (joins) columns += RoomOf(segment);
  }
  if (small.size() < 2 || kind == CollectiveKind::kAllToAll) return queue(segments);

  // The buffer has a row for each rank, with that rank's parts side by side.
  const bool all_reduces = kind == CollectiveKind::kAllReduce;
  const Tensor all = Buffer({all_reduces ? 1 : ranks, columns}, small.front().send.dtype());
  const Tensor own = all_reduces ? all : all.Narrow(rank, 1);
  const Segment joined = kind == CollectiveKind::kAllGather ? Segment{own, all} : Segment{all, own};
  int64_t column = 0;
  for (const Segment& segment : small) {
    const Tensor rows = segment.send.Reshape({joined.send.shape()[0], PartOf(segment)});
    Launch(stream_, kernels::CopyColumns{rows, joined.send, 0, column, PartOf(segment)});
    column += RoomOf(segment);
  }
  queued.push_back(joined);
  queue(queued);
  column = 0;
  for (const Segment& segment : small) {
    const Tensor rows = segment.receive.Reshape({joined.receive.shape()[0], PartOf(segment)});
    Launch(stream_, kernels::CopyColumns{joined.receive, rows, column, 0, PartOf(segment)});
    column += RoomOf(segment);
  }
}

Tensor Coalescer::Buffer(const Shape& shape, DType dtype) {
  if (const int64_t bytes = shape.elements() * SizeOf(dtype); !buffer_ || buffer_.bytes() < bytes) {
    Device& device = stream_.device();
    if (buffer_) device.compute().Wait(stream_.Record(), "a coalescing buffer is outgrown");
    buffer_ = {};
    buffer_ = Tensor::Empty(device, {bytes}, kUInt8,
                            {MemoryCategory::kWorkspace, MakeName("coalesced collectives")});
    stream_.Wait(device.compute().Record(), "a coalescing buffer follows its block's last user");
  }
  return {buffer_.storage(), 0, shape, dtype};
}

}  // namespace tessera::internal
