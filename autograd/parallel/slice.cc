#include "tessera/autograd/parallel/slice.h"

#include <algorithm>

#include "tessera/autograd/ops/strided.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/launch.h"

namespace tessera::parallel {
namespace {

// The copies that fill `part` from `whole`, with all dimensions from the slice's on as columns.
template <typename Body>
void ForCopies(const Slice& slice, const Tensor& whole, const Tensor& part, Body body) {
  const Shape around = ops::Around(whole, slice.dimension).shape();
  const Tensor source = whole.Reshape({around[0], around[1] * around[2]});
  const Tensor destination = part.Reshape({around[0], part.shape()[slice.dimension] * around[2]});
  int64_t done = 0;
  for (const Range& range : slice.ranges) {
    if (const int64_t count = std::min(range.end(), around[1]) - range.first; count > 0) {
      body(source, destination, range.first * around[2], done * around[2], count * around[2]);
    }
    done += range.count;
  }
}

}  // namespace

int64_t TotalCount(const std::vector<Range>& ranges) {
  int64_t count = 0;
  for (const Range& range : ranges) count += range.count;
  return count;
}

Shape Slice::Of(const Shape& whole) const {
  return ranges.empty() ? whole : whole.With(dimension, TotalCount(ranges));
}

std::vector<Range> Slice::Locate(Range part) const {
  if (ranges.empty()) return {part};
  std::vector<Range> located;
  int64_t start = 0;
  for (const Range& range : ranges) {
    const int64_t from = std::max(part.first, start);
    const int64_t to = std::min(part.end(), start + range.count);
    if (from < to) located.push_back({range.first + from - start, to - from});
    start += range.count;
  }
  return located;
}

void Slice::Take(const Tensor& whole, const Tensor& part) const {
  if (ranges.empty()) return Launch(kernels::Copy{whole, part});
  ForCopies(*this, whole, part, [](auto& all, auto& own, auto in_all, auto in_own, auto columns) {
    Launch(kernels::CopyColumns{all, own, in_all, in_own, columns});
  });
}

void Slice::Put(const Tensor& part, const Tensor& whole) const {
  if (ranges.empty()) return Launch(kernels::Copy{part, whole});
  ForCopies(*this, whole, part, [](auto& all, auto& own, auto in_all, auto in_own, auto columns) {
    Launch(kernels::CopyColumns{own, all, in_own, in_all, columns});
  });
}

Tensor Slice::NewPart(const Tensor& whole) const {
  return Tensor::Empty(whole.device(), Of(whole.shape()), whole.dtype());
}

Tensor Slice::Take(const Tensor& whole) const {
  Tensor part = NewPart(whole);
  Take(whole, part);
  return part;
}

}  // namespace tessera::parallel
