#pragma once

#include <cstdint>
#include <vector>

#include "tessera/tensor/tensor.h"

namespace tessera::parallel {

struct Range {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
  bool operator==(const Range&) const = default;
};

int64_t TotalCount(const std::vector<Range>& ranges);

// A rank's part of a tensor: some ranges of one dimension, concatenated. A joined QKV weight has
// three. Without ranges, it is the whole tensor.
struct Slice {
  int dimension = 0;
  std::vector<Range> ranges;

  explicit operator bool() const { return !ranges.empty(); }
  bool operator==(const Slice&) const = default;

  // The shape of this part of a tensor.
  Shape Of(const Shape& whole) const;
  // Where `part` of the concatenation lies in the whole dimension.
  std::vector<Range> Locate(Range part) const;

  // Each queues copies between a whole tensor and its part. They pass over what lies beyond the
  // end of `whole`.
  void Take(const Tensor& whole, const Tensor& part) const;
  void Put(const Tensor& part, const Tensor& whole) const;
  // Memory for the part, and `Take` into that.
  Tensor NewPart(const Tensor& whole) const;
  Tensor Take(const Tensor& whole) const;
};

}  // namespace tessera::parallel
