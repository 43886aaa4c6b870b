#include "tessera/autograd/ops/stacked.h"

#include <algorithm>

#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {
namespace {

Shape StackedShape(std::span<const Tensor> parts) {
  int64_t rows = 0;
  for (const Tensor& part : parts) rows += part.shape()[0];
  return parts.front().shape().With(0, rows);
}

// Undefined unless each part begins where the one before ends.
Tensor StackedView(std::span<const Tensor> parts) {
  const Tensor& first = parts.front();
  int64_t end = first.byte_offset();
  for (const Tensor& part : parts) {
    if (part.storage() != first.storage() || part.byte_offset() != end) return {};
    end += part.bytes();
  }
  return {first.storage(), first.byte_offset(), StackedShape(parts), first.dtype()};
}

Tensor NewStack(std::span<const Tensor> parts) {
  return Tensor::Empty(parts.front().device(), StackedShape(parts), parts.front().dtype(),
                       {.category = MemoryCategory::kWorkspace});
}

// Calls `body(i, rows)` with the rows of `stack` that stand for each part.
template <typename Body>
void ForPartsOf(const Tensor& stack, std::span<const Tensor> parts, Body body) {
  int64_t first = 0;
  for (size_t i = 0; i < parts.size(); first += parts[i++].shape()[0]) {
    body(i, stack.Narrow(first, parts[i].shape()[0]));
  }
}

}  // namespace

Tensor Stacked(std::span<const Tensor> parts) {
  if (parts.size() == 1) return parts.front();
  if (Tensor view = StackedView(parts)) return view;
  Tensor stack = NewStack(parts);
  ForPartsOf(stack, parts,
             [&](size_t i, const Tensor& rows) { Launch(kernels::Copy{parts[i], rows}); });
  return stack;
}

void WriteStacked(std::span<const Destination> parts,
                  absl::FunctionRef<void(const Destination&)> write) {
  if (parts.size() == 1) return write(parts.front());
  const bool accumulate = std::ranges::any_of(parts, &Destination::accumulate);
  std::vector<Tensor> tensors;
  for (const Destination& part : parts) {
    tensors.push_back(part.tensor);
    if (accumulate && !part.accumulate) Launch(kernels::Fill{.out = part.tensor});
  }
  if (const Tensor view = StackedView(tensors)) return write({view, accumulate});
  const Tensor stack = accumulate ? Stacked(tensors) : NewStack(tensors);
  write({stack, accumulate});
  ForPartsOf(stack, tensors,
             [&](size_t i, const Tensor& rows) { Launch(kernels::Copy{rows, tensors[i]}); });
}

}  // namespace tessera::ops
