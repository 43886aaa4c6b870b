#include "tessera/runtime/sharding/layout.h"

#include <algorithm>
#include <utility>

#include "tessera/autograd/ops/strided.h"
#include "tessera/autograd/ops/view.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/kernels/elementwise.h"
#include "tessera/tensor/kernels/gemm.h"
#include "tessera/tensor/launch.h"

namespace tessera {

FlatBuffer FlatBuffer::Part(int index, int count) const {
  FlatBuffer part{.storage = storage};
  for (const Tensor& slot : slots) {
    const int64_t elements = slot.elements() / count;
    part.slots.push_back(slot.Narrow(index * elements, elements));
  }
  return part;
}

std::vector<Segment> Segments(const FlatBuffer& send, const FlatBuffer& receive) {
  std::vector<Segment> segments(send.slots.size());
  for (size_t i = 0; i < segments.size(); ++i) segments[i] = {send.slots[i], receive.slots[i]};
  return segments;
}

void CopySlots(Stream& stream, const FlatBuffer& source, const FlatBuffer& destination) {
  for (const auto& [from, to] : Segments(source, destination)) {
    if (from.dtype() == to.dtype()) {
      Launch(stream, kernels::Copy{.source = from, .destination = to});
    } else {
      Launch(stream, kernels::ScaleAdd{.x = from, .out = to});
    }
  }
}

parallel::Range ShardOf(int64_t rows, int shard, int shards) {
  const int64_t chunk = CeilDiv(rows, shards);
  const int64_t first = std::min(rows, shard * chunk);
  return {first, std::min(chunk, rows - first)};
}

Layout::Layout(std::span<const Parameter> parameters, int rank, int shards, DType compute_dtype,
               int dimension)
    : rank_(rank), shards_(shards), dimension_(dimension) {
  for (const Parameter& parameter : parameters) {
    constexpr int64_t kFewestPaddedRows = 64;  // Shorter matrices are padded by a copy, if at all.
    const parallel::Slice& slice = slices_.emplace_back(internal::SplitOf(parameter).stored());
    const Shape& shape = shapes_.emplace_back(slice.Of(parameter.shape()));
    const int64_t rows = shape.rank() == 0 ? 1 : shape[dimension];
    cuts_.push_back({.rows = rows,
                     .row_elements = rows == 0 ? 0 : shape.elements() / rows,
                     .chunk_rows = CeilDiv(rows, shards),
                     .gemm_padding_rows = rows < kFewestPaddedRows || dimension > 0
                                              ? 0
                                              : kernels::GemmPaddingRows(shape, compute_dtype)});
  }
}

FlatBuffer Layout::Allocate(Device& device, int chunks, DType dtype, MemoryTag tag) const {
  FlatBuffer buffer = Declare(device, chunks, dtype, std::move(tag));
  buffer.storage->Allocate();
  return buffer;
}

FlatBuffer Layout::Declare(Device& device, int chunks, DType dtype, MemoryTag tag) const {
  return View(std::make_shared<Storage>(device, Bytes(chunks, dtype), std::move(tag)), chunks,
              dtype);
}

FlatBuffer Layout::View(std::shared_ptr<Storage> storage, int chunks, DType dtype) const {
  if (storage->bytes() != Bytes(chunks, dtype)) return {};
  FlatBuffer buffer{.storage = std::move(storage), .slots = std::vector<Tensor>(size())};
  int64_t offset = 0;
  for (const bool matrices : {true, false}) {
    for (size_t i = 0; i < size(); ++i) {
      if ((shapes_[i].rank() >= 2) != matrices) continue;
      const Cut& cut = cuts_[i];
      buffer.slots[i] = {
          buffer.storage, offset, {chunks * cut.chunk_rows * cut.row_elements}, dtype};
      offset += RoundUp(RoomOf(cut, chunks) * SizeOf(dtype), kAlignment);
    }
  }
  return buffer;
}

Tensor Layout::Unsharded(const FlatBuffer& unsharded, size_t index) const {
  return unsharded.slots[index].Narrow(0, shapes_[index].elements()).Reshape(shapes_[index]);
}

Tensor Layout::Padding(const FlatBuffer& unsharded, size_t index) const {
  const int64_t used = shapes_[index].elements();
  return unsharded.slots[index].Narrow(used, unsharded.slots[index].elements() - used);
}

Tensor Layout::PaddingPastSlot(const FlatBuffer& unsharded, size_t index) const {
  const Tensor& slot = unsharded.slots[index];
  return {unsharded.storage,
          slot.byte_offset() + slot.bytes(),
          {RoomOf(cuts_[index], shards_) - slot.elements()},
          slot.dtype()};
}

Tensor Layout::OwnRows(const FlatBuffer& shard, size_t index) const {
  const Cut& cut = cuts_[index];
  const int64_t rows = ShardOf(cut.rows, rank_, shards_).count;
  return shard.slots[index].Narrow(0, rows * cut.row_elements).Reshape({rows, cut.row_elements});
}

int64_t Layout::first_row(size_t index) const {
  return ShardOf(cuts_[index].rows, rank_, shards_).first;
}

Tensor Layout::RowsOfShard(const Tensor& whole, size_t index, int shard) const {
  const Cut& cut = cuts_[index];
  const auto [first, count] = ShardOf(cut.rows, shard, shards_);
  return whole.Reshape({cut.rows, cut.row_elements}).Narrow(first, count);
}

Tensor Layout::ToShardOrder(const Tensor& whole) const {
  if (dimension_ == 0) return whole;
  return ops::Transpose(ops::Around(whole, dimension_), 0, 1).tensor();
}

Tensor Layout::FromShardOrder(const Tensor& whole, size_t index) const {
  Tensor shaped = whole.Reshape(shapes_[index]);
  if (dimension_ == 0) return shaped;
  const Shape around = ops::Around(shaped, dimension_).shape();
  return ops::Transpose(whole.Reshape({around[1], around[0], around[2]}), 0, 1)
      .tensor()
      .Reshape(shapes_[index]);
}

void Layout::PutInShardOrder(const FlatBuffer& unsharded, size_t index) const {
  const Tensor whole = Unsharded(unsharded, index);
  const Tensor moved = ToShardOrder(whole);
  if (!moved.Aliases(whole)) Launch(kernels::Copy{moved, whole});
}

void Layout::PutInOwnOrder(const FlatBuffer& unsharded, size_t index) const {
  const Tensor whole = Unsharded(unsharded, index);
  const Tensor moved = FromShardOrder(whole, index);
  if (!moved.Aliases(whole)) Launch(kernels::Copy{moved, whole});
}

int64_t Layout::RoomOf(const Cut& cut, int chunks) const {
  const int64_t padded_rows = chunks == shards_ ? cut.rows + cut.gemm_padding_rows : 0;
  return std::max(chunks * cut.chunk_rows, padded_rows) * cut.row_elements;
}

int64_t Layout::Bytes(int chunks, DType dtype) const {
  int64_t bytes = 0;
  for (const Cut& cut : cuts_) {
    bytes += RoundUp(RoomOf(cut, chunks) * SizeOf(dtype), kAlignment);
  }
  return bytes;
}

}  // namespace tessera
