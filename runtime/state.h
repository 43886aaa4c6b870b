#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "tessera/autograd/parallel/slice.h"
#include "tessera/autograd/parameter.h"
#include "tessera/tensor/tensor.h"

namespace tessera {

// The rows of some tensor that this rank holds.
struct LocalRows {
  Tensor
      rows;  // On the host if offloaded. A parameter's are [rows, elements in a row]; maybe none.
  int64_t first_row = 0;
  bool primary = true;  // Of the ranks that hold the same rows, this is true on one.
  // The tensor's dimension that the rows are slices of. It has been moved to the front, so with 1
  // the rows of a matrix's shard are those of its transpose.
  int dimension = 0;
  // Under tensor parallelism, the rows are those of this slice of the tensor, and `first_row`
  // counts within it. It is of rows, or of a matrix's columns, and `dimension` is then 0.
  parallel::Slice slice;
  Parameter::Stack stack;  // If set, an export writes the tensor as these matrices.

  // A structured binding takes the first three members.
  template <size_t kIndex>
  auto& get() & {
    return std::get<kIndex>(std::tie(rows, first_row, primary));
  }
  template <size_t kIndex>
  auto& get() const& {
    return std::get<kIndex>(std::tie(rows, first_row, primary));
  }
  template <size_t kIndex>
  auto&& get() && {
    return std::move(get<kIndex>());
  }
};

// A named tensor that is sharded over the ranks. A scalar has one row.
struct StateTensor {
  std::string name;
  Shape shape;  // Unsharded.
  LocalRows local;
};

// What a checkpoint holds. Its tensors are views of the live ones, so make it anew for each save or
// load. All ranks list the same names in the same order.
struct TrainingState {
  std::vector<StateTensor> tensors;
  // Rank 0's are saved, and all ranks get them back.
  std::map<std::string, std::string> notes;
  // By relative path, the small files that go along, such as config.json. They are only saved.
  std::map<std::string, std::string> files;
  // For a LoRA run under `Main`: by name, the parameters that are left out, with their checksums.
  // Rank 0's are saved.
  std::map<std::string, std::string> base;

  void Add(const std::vector<StateTensor>& more) {
    tensors.insert(tensors.end(), more.begin(), more.end());
  }
};

// Before the name of each parameter's fp32 master weights.
inline constexpr const char* kWeightsPrefix = "weights/";

}  // namespace tessera

template <>
struct std::tuple_size<tessera::LocalRows> : std::integral_constant<size_t, 3> {};
template <size_t kIndex>
struct std::tuple_element<kIndex, tessera::LocalRows>
    : std::tuple_element<kIndex, std::tuple<tessera::Tensor, int64_t, bool>> {};
