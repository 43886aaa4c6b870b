// The ops of view.h that join tensors and cut them apart.
#include <algorithm>

#include "absl/strings/str_join.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/strided.h"
#include "tessera/autograd/ops/view.h"
#include "tessera/autograd/parallel/slice.h"

namespace tessera::ops {
namespace {

void RequireParts(const char* op, const std::vector<Variable>& parts) {
  TESSERA_CHECK(!parts.empty(), op, " needs at least one tensor");
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!parts[i]) RequireDefined(op, absl::StrCat("parts[", i, "]").c_str(), parts[i]);
  }
}

parallel::Slice Part(int dimension, int64_t first, int64_t count) {
  return {dimension, {{first, count}}};
}

}  // namespace

Variable Cat(const std::vector<Variable>& parts, int dimension) {
  RequireParts("Cat", parts);
  const Variable& front = parts.front();
  dimension = DimensionIn("Cat", front.shape(), dimension);
  std::vector<int64_t> starts = {0};
  Inputs inputs;
  DType dtype = front.dtype();
  for (const Variable& part : parts) {
    RequireCompatible(part.shape().rank() == front.shape().rank() &&
                          part.shape().With(dimension, 0) == front.shape().With(dimension, 0),
                      "Cat", front, part);
    starts.push_back(starts.back() + part.shape()[dimension]);
    inputs.push_back(&part);
    dtype = Promote(dtype, part.dtype());
  }
  const Shape shape = front.shape().With(dimension, starts.back());
  const Tensor out = Tensor::Empty(front.device(), shape, dtype);
  for (size_t i = 0; i < parts.size(); ++i) {
    Part(dimension, starts[i], starts[i + 1] - starts[i])
        .Put(Cast(parts[i].Detach(), dtype).tensor(), out);
  }
  return Record("Cat", out, inputs, [=](Gradients& g) {
    const Tensor gradient = g.Take();
    for (int i = 0; i + 1 < std::ssize(starts); ++i) {
      if (g.Needs(i))
        g.Give(i, Part(dimension, starts[i], starts[i + 1] - starts[i]).Take(gradient));
    }
  });
}

Variable Stack(const std::vector<Variable>& parts, int dimension) {
  RequireParts("Stack", parts);
  dimension = DimensionIn("Stack", parts.front().shape().Prepend(std::ssize(parts)), dimension);
  std::vector<Variable> entries;
  entries.reserve(parts.size());
  for (const Variable& part : parts) {
    RequireCompatible(part.shape() == parts.front().shape(), "Stack", parts.front(), part);
    entries.push_back(Unsqueeze(part, dimension));
  }
  return Cat(entries, dimension);
}

std::vector<Variable> Split(const Variable& x, int64_t size, int dimension) {
  RequireDefined("Split", "x", x);
  int64_t rest = x.shape()[DimensionIn("Split", x.shape(), dimension)];
  TESSERA_CHECK(size > 0 || (size == 0 && rest == 0), "Split needs a positive size, not ", size);
  std::vector<int64_t> sizes;
  for (; rest > size; rest -= size) sizes.push_back(size);
  sizes.push_back(rest);
  return Split(x, sizes, dimension);
}

// Without this overload, {4} would be the size of every part.
std::vector<Variable> Split(const Variable& x, std::initializer_list<int64_t> sizes,
                            int dimension) {
  return Split(x, std::vector(sizes), dimension);
}

std::vector<Variable> Split(const Variable& x, const std::vector<int64_t>& sizes, int dimension) {
  RequireDefined("Split", "x", x);
  dimension = DimensionIn("Split", x.shape(), dimension);
  int64_t rest = x.shape()[dimension];
  for (const int64_t size : sizes) rest = size >= 0 && size <= rest ? rest - size : -1;
  TESSERA_CHECK(rest == 0, "Split cannot cut dimension ", dimension, " of ", x.tensor().Describe(),
                " into sizes of [", absl::StrJoin(sizes, ", "), "]");

  // One node for all parts, so that backward writes the gradient of x once.
  const auto rule = [sizes, dimension, shape = x.shape(), dtype = x.dtype(),
                     device = &x.device()](Gradients& g) {
    Tensor whole = Tensor::Empty(*device, shape, dtype);
    int64_t first = 0;
    for (int i = 0; i < std::ssize(sizes); first += sizes[i++]) {
      Tensor part = g.Take(i);
      if (!part) part = Tensor::Full(*device, shape.With(dimension, sizes[i]), dtype, 0);
      Part(dimension, first, sizes[i]).Put(part, whole);
    }
    g.Give(0, std::move(whole));
  };
  const std::shared_ptr<Node> node =
      Differentiates({&x}) ? Node::Create("Split", {&x}, std::ssize(sizes), rule) : nullptr;
  std::vector<Variable> parts;
  parts.reserve(sizes.size());
  int64_t first = 0;
  for (int i = 0; i < std::ssize(sizes); first += sizes[i++]) {
    parts.emplace_back(Part(dimension, first, sizes[i]).Take(x.tensor()), Edge{node, i});
  }
  return parts;
}

}  // namespace tessera::ops
