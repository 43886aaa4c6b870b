#include "tessera/runtime/checkpoint/region.h"

#include <algorithm>

#include "tessera/tensor/status.h"

namespace tessera {
namespace {

using parallel::Range;

absl::Status CheckSlice(const StateTensor& tensor) {
  const auto& [dimension, ranges] = tensor.local.slice;
  const Shape& shape = tensor.shape;
  if (ranges.empty()) return absl::OkStatus();
  if (tensor.local.dimension != 0) {
    return Refusal(tensor.name, " has a tensor-parallel slice, so it cannot be sharded along ",
                   "dimension ", tensor.local.dimension);
  }
  if (dimension == 0 ? shape.rank() == 0 : dimension != 1 || shape.rank() != 2) {
    return Refusal(tensor.name, shape.ToString(), " cannot be sliced along dimension ", dimension,
                   "; a slice is of rows, or of a matrix's columns");
  }
  for (const auto [first, count] : ranges) {
    if (first < 0 || count < 0 || count > shape[dimension] - first) {
      return Refusal("a slice of ", count, dimension == 0 ? " rows" : " columns", " from ", first,
                     " is no part of ", tensor.name, shape.ToString());
    }
  }
  return absl::OkStatus();
}

// The same indices in the same order, in the fewest ranges.
std::vector<Range> Coalesced(const std::vector<Range>& ranges) {
  std::vector<Range> fewest;
  for (const Range& range : ranges) {
    if (!fewest.empty() && fewest.back().end() == range.first) {
      fewest.back().count += range.count;
    } else if (range.count > 0) {
      fewest.push_back(range);
    }
  }
  return fewest;
}

}  // namespace

absl::StatusOr<TensorRegion> TensorRegion::Of(const StateTensor& tensor) {
  const auto& [local, first_row, primary] = tensor.local;
  const parallel::Slice& slice = tensor.local.slice;
  TensorRegion region{.dimension = tensor.local.dimension};
  if (region.dimension < 0 || region.dimension >= std::max(tensor.shape.rank(), 1)) {
    return Refusal(tensor.name, tensor.shape.ToString(), " has no dimension ", region.dimension);
  }
  TESSERA_RETURN_IF_ERROR(CheckSlice(tensor));
  if (local && local.elements() == 0) return region;
  const Shape shape = slice.Of(tensor.shape);
  const int64_t rows = shape.rank() == 0 ? 1 : shape[region.dimension];
  const int64_t row_elements = rows == 0 ? 0 : shape.elements() / rows;
  if (!local || row_elements == 0 || local.elements() % row_elements != 0 || first_row < 0 ||
      local.elements() / row_elements > rows - first_row) {
    return Refusal(local.Describe(), " from row ", first_row, " is no part of ",
                   slice ? "this rank's slice " + shape.ToString() + " of " : "", tensor.name,
                   tensor.shape.ToString());
  }
  const Range own{first_row, local.elements() / row_elements};
  if (!slice || slice.dimension == 0) {
    region.rows = Coalesced(slice.Locate(own));
    return region;
  }
  region.rows = {own};
  region.columns = Coalesced(slice.ranges);
  // Whole rows need no newer format.
  if (region.columns == std::vector{Range{0, tensor.shape[1]}}) region.columns.clear();
  return region;
}

Shape TensorRegion::Within(const Shape& whole) const {
  if (whole.rank() == 0) return whole;
  const Shape shape = whole.With(dimension, TotalCount(rows));
  return columns.empty() ? shape : shape.With(1, TotalCount(columns));
}

}  // namespace tessera
