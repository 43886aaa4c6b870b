#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "tessera/autograd/parameter.h"
#include "tessera/collectives/communicator.h"
#include "tessera/tensor/tensor.h"

namespace tessera {

// One storage with a flat, aligned slot for each parameter of a group.
struct FlatBuffer {
  std::shared_ptr<Storage> storage;
  std::vector<Tensor> slots;

  explicit operator bool() const { return storage != nullptr; }
  bool Aliases(const FlatBuffer& other) const { return storage == other.storage; }
  // Part `index` of `count` equal parts of every slot.
  FlatBuffer Part(int index, int count) const;
};

// Pairs the slots of two buffers, for a collective.
std::vector<Segment> Segments(const FlatBuffer& send, const FlatBuffer& receive);
// Copies slot by slot. Buffers on one device may differ in dtype.
void CopySlots(Stream& stream, const FlatBuffer& source, const FlatBuffer& destination);

// The rows that one of `shards` holds.
parallel::Range ShardOf(int64_t rows, int shard, int shards);

// How a parameter group is sharded over `shards` ranks. A parameter with d rows is split along
// dimension 0 into chunks of ceil(d / shards) rows, so the last ranks may hold fewer rows or none.
// Chunks are padded to one size and lie back to back in an unsharded buffer, so collectives need no
// copy-in or copy-out.
//
// A group may be split along another `dimension` instead. Its shards, and all that collectives
// move, then have that dimension moved to the front, which is called shard order.
//
// The slots of matrices come before all others, so that neighbouring layers' weights can be one
// operand of a GEMM, and their biases too.
class Layout {
 public:
  // In an unsharded buffer, a tall matrix is followed by room for the padding rows that fast GEMMs
  // in `compute_dtype` need: a vocabulary size is seldom a multiple of 8.
  Layout(std::span<const Parameter> parameters, int rank, int shards,
         DType compute_dtype = kFloat32, int dimension = 0);

  int rank() const { return rank_; }
  int shards() const { return shards_; }
  int dimension() const { return dimension_; }
  size_t size() const { return shapes_.size(); }
  // Of a parameter that tensor-parallel ranks split, all of this is about one rank's slice.
  const parallel::Slice& slice(size_t index) const { return slices_[index]; }

  // A buffer whose slots hold `chunks` chunks each: 1 for a shard, `shards()` if unsharded.
  FlatBuffer Allocate(Device& device, int chunks, DType dtype, MemoryTag tag) const;
  // The same, with its storage released.
  FlatBuffer Declare(Device& device, int chunks, DType dtype, MemoryTag tag) const;
  // The same over an existing storage; an empty buffer unless the size matches exactly.
  FlatBuffer View(std::shared_ptr<Storage> storage, int chunks, DType dtype) const;

  // A parameter in an unsharded buffer, with its own shape, and the padding after it.
  Tensor Unsharded(const FlatBuffer& unsharded, size_t index) const;
  Tensor Padding(const FlatBuffer& unsharded, size_t index) const;
  // The number of GEMM padding rows, and the part of them that lies past the end of the slot, which
  // no collective writes.
  int64_t gemm_padding_rows(size_t index) const { return cuts_[index].gemm_padding_rows; }
  Tensor PaddingPastSlot(const FlatBuffer& unsharded, size_t index) const;
  // This rank's rows in a shard's buffer, as a matrix without the padding.
  Tensor OwnRows(const FlatBuffer& shard, size_t index) const;
  int64_t first_row(size_t index) const;
  // The rows of any shard, in a whole parameter that is in shard order.
  Tensor RowsOfShard(const Tensor& whole, size_t index, int shard) const;

  // For a whole parameter. Along dimension 0 they copy nothing.
  Tensor ToShardOrder(const Tensor& whole) const;
  Tensor FromShardOrder(const Tensor& whole, size_t index) const;
  // The same in place, for a parameter in an unsharded buffer.
  void PutInShardOrder(const FlatBuffer& unsharded, size_t index) const;
  void PutInOwnOrder(const FlatBuffer& unsharded, size_t index) const;

 private:
  struct Cut {
    int64_t rows = 0;
    int64_t row_elements = 0;
    int64_t chunk_rows = 0;
    int64_t gemm_padding_rows = 0;
  };

  // The number of elements in a slot and the GEMM padding after it.
  int64_t RoomOf(const Cut& cut, int chunks) const;
  int64_t Bytes(int chunks, DType dtype) const;

  int rank_;
  int shards_;
  int dimension_;
  std::vector<parallel::Slice> slices_;
  std::vector<Shape> shapes_;
  std::vector<Cut> cuts_;
};

}  // namespace tessera
