#pragma once

#include <memory>
#include <span>
#include <string>

#include "tessera/tensor/stream.h"
#include "tessera/tensor/tensor.h"

namespace tessera {

class CollectiveLog;
class Transport;
enum class CollectiveKind : uint8_t;

// One piece of a collective: both sides have one dtype, which is fp32, bf16 or int64.
struct Segment {
  Tensor send;
  Tensor receive;
};

// Collectives among a fixed set of ranks. Each is queued on the mesh's one communication stream,
// and the caller orders that stream against the others. All segments of a call travel as one
// operation. `label` says what is sent; the watchdog compares it among ranks and quotes it in
// errors.
class Communicator {
 public:
  // For Tessera's own use; a `Mesh` has them. One without a transport is of one rank, and only
  // copies, or is on a dry device.
  Communicator(Stream& stream, int rank, int size);
  Communicator(Stream& stream, int rank, int size, std::unique_ptr<Transport> transport,
               CollectiveLog& log);
  ~Communicator();
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  int rank() const { return rank_; }
  int size() const { return size_; }

  // Part r of `receive` becomes rank r's `send`, which may be that very part.
  void AllGather(const std::string& label, std::span<const Segment> segments);
  // `receive` becomes the sum of all ranks' part `rank()` of `send`, and may be that very part.
  void ReduceScatter(const std::string& label, std::span<const Segment> segments);
  // Part r of `receive` becomes part `rank()` of rank r's `send`. The two must not overlap.
  void AllToAll(const std::string& label, std::span<const Segment> segments);
  // Sums in place. All ranks get the same bits.
  void AllReduce(const std::string& label, std::span<const Tensor> tensors);

 private:
  template <CollectiveKind kKind>
  void Issue(const std::string& label, std::span<const Segment> segments);

  Stream& stream_;
  int rank_ = 0;
  int size_ = 1;
  std::unique_ptr<Transport> transport_;
  CollectiveLog* log_ = nullptr;
};

}  // namespace tessera
