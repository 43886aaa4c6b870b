// The ops of view.h that fill a part of their result: the borders, or a triangle.
#include <algorithm>

#include "absl/strings/str_join.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/compare.h"
#include "tessera/autograd/ops/create.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/indexing.h"
#include "tessera/autograd/ops/strided.h"
#include "tessera/autograd/ops/unary.h"
#include "tessera/autograd/ops/view.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {
namespace {

// How one dimension is padded.
struct Borders {
  int dimension;
  int64_t length, before, after;

  int64_t padded() const { return before + length + after; }
  // The entries of x that negative pads leave.
  int64_t first_kept() const { return std::max<int64_t>(-before, 0); }
  int64_t kept() const { return length - first_kept() + std::min<int64_t>(after, 0); }
};

std::vector<Borders> BordersOf(const Variable& x, const std::vector<int64_t>& pads) {
  constexpr int64_t kLargest = int64_t{1} << 56;  // So that sums cannot overflow.
  RequireDefined("Pad", "x", x);
  TESSERA_CHECK(pads.size() % 2 == 0 && std::ssize(pads) <= 2 * x.shape().rank(),
                "Pad takes two numbers for each of the last dimensions of ", x.tensor().Describe(),
                ", not [", absl::StrJoin(pads, ", "), "]");
  const bool are_sizes =
      std::ranges::all_of(pads, [](int64_t pad) { return pad > -kLargest && pad < kLargest; });
  std::vector<Borders> all;
  for (int pair = 0; 2 * pair < std::ssize(pads); ++pair) {
    const int dimension = x.shape().rank() - 1 - pair;
    all.push_back({dimension, x.shape()[dimension], pads[2 * pair], pads[2 * pair + 1]});
    TESSERA_CHECK(are_sizes && all.back().kept() >= 0, "Pad cannot pad ", x.tensor().Describe(),
                  " by [", absl::StrJoin(pads, ", "), "]");
  }
  return all;
}

Tensor Filled(Device& device, const Shape& shape, DType dtype, Number value) {
  Tensor out = Tensor::Empty(device, shape, dtype);
  Launch(kernels::Map{.out = out,
                      .constant = value,
                      .extents = shape,
                      .strides = {{{}, {}, {}, StridesOf(shape, shape)}}});
  return out;
}

// For each entry of the padded dimension, the entry of x that it repeats.
Variable SourcesOf(const Variable& x, const Borders& borders, PadMode mode) {
  const int64_t last = borders.length - 1;
  const int64_t widest = std::max(borders.before, borders.after);
  const auto places = [&](int64_t most) {
    TESSERA_CHECK(widest <= most, "in this mode, Pad can add at most ", most,
                  " entries to an end of dimension ", borders.dimension, " of ",
                  x.tensor().Describe(), ", not ", widest);
    return Arange(x.device(), borders.padded(), kInt64) - borders.before;
  };
  if (mode == PadMode::kReflect) return last - Abs(last - Abs(places(std::max<int64_t>(last, 0))));
  if (mode == PadMode::kReplicate) return Clamp(places(last < 0 ? 0 : widest), 0, last);
  // As in PyTorch, it is what negative pads leave that wraps around.
  const int64_t period = borders.kept();
  const Variable place = places(period);
  return Where(Lt(place, 0), place + period, Where(Gt(place, last), place - period, place));
}

using Comparison = Variable (*)(const Variable&, const VariableOrNumber&);

Variable Triangle(const char* op, const Variable& x, int64_t diagonal, Comparison keeps) {
  RequireDefined(op, "x", x);
  TESSERA_CHECK(x.shape().rank() >= 2, op, " needs at least two dimensions, not ",
                x.tensor().Describe());
  const int64_t rows = x.shape()[-2];
  const int64_t columns = x.shape()[-1];
  const Variable edge = Arange(x.device(), rows, kInt64) + std::clamp(diagonal, -rows, columns);
  // The zero is a tensor because a number would widen uint8.
  return Where(keeps(Arange(x.device(), columns, kInt64), Unsqueeze(edge, 1)), x,
               Tensor::Full(x.device(), {}, x.dtype(), 0));
}

}  // namespace

Variable Pad(const Variable& x, const std::vector<int64_t>& pads, Number value) {
  const std::vector<Borders> all = BordersOf(x, pads);
  Shape shape = x.shape();
  Shape kept = x.shape();
  for (const Borders& borders : all) {
    shape = shape.With(borders.dimension, borders.padded());
    kept = kept.With(borders.dimension, borders.kept());
  }
  kernels::Strides in_x = StridesOf(x.shape(), x.shape());
  kernels::Strides in_out = StridesOf(shape, shape);
  for (const Borders& borders : all) {
    in_x.start += borders.first_kept() * in_x.steps[borders.dimension];
    in_out.start += std::max<int64_t>(borders.before, 0) * in_out.steps[borders.dimension];
  }
  const Tensor out = Filled(x.device(), shape, x.dtype(), value);
  CopyStrided(x.tensor(), in_x, out, in_out, kept);
  return Record("Pad", out, {&x}, [=, whole = x.shape()](Gradients& g) {
    const Tensor gradient = g.Take();
    Tensor inside = kept == whole ? Tensor::Empty(gradient.device(), whole, gradient.dtype())
                                  : Tensor::Full(gradient.device(), whole, gradient.dtype(), 0);
    CopyStrided(gradient, in_out, inside, in_x, kept);
    g.Give(0, std::move(inside));
  });
}

Variable Pad(const Variable& x, const std::vector<int64_t>& pads, PadMode mode) {
  Variable padded = x;
  for (const Borders& borders : BordersOf(x, pads)) {
    if (borders.before == 0 && borders.after == 0) continue;
    padded = IndexSelect(padded, borders.dimension, SourcesOf(x, borders, mode));
  }
  return padded;
}

Variable Tril(const Variable& x, int64_t diagonal) { return Triangle("Tril", x, diagonal, Le); }

Variable Triu(const Variable& x, int64_t diagonal) { return Triangle("Triu", x, diagonal, Ge); }

}  // namespace tessera::ops
