#include "tessera/autograd/ops/cross_entropy.h"

#include <algorithm>
#include <cmath>

#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/head_loss.h"
#include "tessera/autograd/ops/stacked.h"
#include "tessera/autograd/ops/strided.h"
#include "tessera/autograd/parallel/token_split.h"
#include "tessera/autograd/seed.h"
#include "tessera/tensor/kernels/cross_entropy.h"
#include "tessera/tensor/kernels/elementwise.h"
#include "tessera/tensor/kernels/gemm.h"
#include "tessera/tensor/kernels/reduce.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {
namespace {

// Each chunk reads the weight twice and rewrites its gradient. It needs enough rows for arithmetic
// to outweigh that traffic, and a GPU does far more arithmetic per byte.
int64_t DefaultChunkRows(const Device& device) {
  return device.kind() == DeviceKind::kCpu ? 256 : 4096;
}

// An odd multiple of 64: aligned whatever the vocabulary, as fast GEMMs need, and no large power of
// two, which would put all rows into the same sets of a cache.
int64_t LogitStride(int64_t classes) { return (CeilDiv(classes, 64) | 1) * 64; }

// The head's weight and a buffer for its gradient, padded with rows for fast GEMMs. Zero rows give
// logits of zero, which the loss leaves alone, so they add nothing to any gradient.
struct PaddedHead {
  explicit PaddedHead(const Variable& variable) : weight(variable.tensor()) {
    const int64_t classes = weight.shape()[0];
    const Shape shape =
        weight.shape().With(0, classes + kernels::GemmPaddingRows(weight.shape(), weight.dtype()));
    const auto with_padding = [&](const Tensor& x) {
      return Tensor(x.storage(), x.byte_offset(), shape, x.dtype());
    };
    if (shape[0] <= classes + internal::ZeroRowsOf(variable)) {
      weight = with_padding(weight);
      if (Differentiates({&variable})) gradient = with_padding(NewDraft(variable));
      return;
    }
    // Only a sharded parameter comes padded.
    Device& device = weight.device();
    const MemoryTag tag{.category = MemoryCategory::kWorkspace};
    weight = Stacked(std::array{
        weight, Tensor::Full(device, shape.With(0, shape[0] - classes), weight.dtype(), 0, tag)});
    if (Differentiates({&variable})) gradient = Tensor::Empty(device, shape, kFloat32, tag);
  }

  Tensor weight;
  Tensor gradient;
};

// Those of all tensor-parallel ranks, for the loss that `loss` describes.
Tensor GatherStatistics(const Tensor& logits, const Tensor& targets,
                        const kernels::CrossEntropy& loss) {
  parallel::Group& group = parallel::TokenSplit::Require()->tensor();
  Tensor all = Tensor::Empty(logits.device(),
                             {group.size(), logits.shape()[0], kernels::LogitStatistics::kColumns},
                             kFloat32);
  const Tensor own = all.Narrow(group.rank(), 1);
  Launch(
      kernels::LogitStatistics{logits, targets, own, loss.classes, loss.first_class, loss.softcap});
  group.Run(parallel::Collective::kAllGather, "the logits' statistics", {own, all});
  return all;
}

// Returns [rows, 2] losses and counts, and fills those of the two gradients that are defined.
Tensor RunChunks(const Tensor& hidden, const PaddedHead& head, int64_t classes,
                 std::optional<int64_t> first_class, const Tensor& targets,
                 const CrossEntropyOptions& options, const Tensor& hidden_gradient) {
  const int64_t chunk_rows =
      options.chunk_rows > 0 ? options.chunk_rows : DefaultChunkRows(hidden.device());
  const int64_t rows = hidden.shape()[0];
  const int64_t width = hidden.shape()[1];
  const auto& [weight, weight_gradient] = head;
  const int64_t padded = weight.shape()[0];
  const int64_t most_chunks = std::max<int64_t>(1, CeilDiv(rows, chunk_rows));
  const int64_t even_rows =
      std::min({RoundUp(CeilDiv(rows, most_chunks), kernels::kGemmMultiple), chunk_rows, rows});
  const int64_t chunks = rows == 0 ? 1 : CeilDiv(rows, even_rows);
  Tensor losses = Tensor::Empty(hidden.device(), {rows, 2}, kFloat32);
  const Tensor buffer = Tensor::Empty(hidden.device(), {even_rows, LogitStride(classes)},
                                      hidden.dtype(), {.category = MemoryCategory::kWorkspace});

  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    const int64_t first = chunk * even_rows;
    const int64_t count = std::min(even_rows, rows - first);
    const Tensor input = hidden.Narrow(first, count);
    const Tensor logits = buffer.Narrow(0, count);
    Launch(kernels::Gemm{.a = input,
                         .b = weight,
                         .c = logits,
                         .m = count,
                         .n = padded,
                         .k = width,
                         .transpose_b = true});
    kernels::CrossEntropy loss{.logits = logits,
                               .targets = targets.Narrow(first, count),
                               .losses = losses.Narrow(first, count),
                               .classes = classes,
                               .write_gradient = hidden_gradient || weight_gradient,
                               .softcap = options.softcap,
                               .z_loss = options.z_loss,
                               .first_class = first_class.value_or(0)};
    const Tensor statistics =
        first_class ? GatherStatistics(logits, targets.Narrow(first, count), loss) : Tensor();
    loss.statistics = statistics;
    Launch(loss);
    if (hidden_gradient) {
      Launch(kernels::Gemm{.a = logits,
                           .b = weight,
                           .c = hidden_gradient.Narrow(first, count),
                           .m = count,
                           .n = width,
                           .k = padded});
    }
    if (weight_gradient) {
      Launch(kernels::Gemm{.a = logits,
                           .b = input,
                           .c = Destination{weight_gradient, chunk > 0},
                           .m = padded,
                           .n = width,
                           .k = count,
                           .transpose_a = true});
    }
  }
  return losses;
}

}  // namespace

Loss LinearCrossEntropy(const Variable& hidden, const Variable& weight, const Tensor& targets,
                        int64_t chunk_rows) {
  return LinearCrossEntropy(hidden, weight, targets, CrossEntropyOptions{.chunk_rows = chunk_rows});
}

Loss LinearCrossEntropy(const Variable& hidden, const Variable& weight, const Tensor& targets,
                        const CrossEntropyOptions& options) {
  return HeadLoss(hidden, weight, targets, options, std::nullopt);
}

Loss HeadLoss(const Variable& hidden, const Variable& weight, const Tensor& targets,
              const CrossEntropyOptions& options, std::optional<int64_t> first_class) {
  constexpr const char* kOp = "LinearCrossEntropy";
  RequireDefined(kOp, "hidden", hidden);
  RequireDefined(kOp, "weight", weight);
  RequireDefined(kOp, "targets", targets);
  RequireFloating(kOp, hidden);
  RequireFloating(kOp, weight);
  RequireCompatible(hidden.shape().rank() >= 1 && weight.shape().rank() == 2 &&
                        weight.shape()[0] > 0 && weight.shape()[1] == hidden.shape()[-1],
                    kOp, hidden, weight);
  const auto& tokens =
      first_class ? parallel::TokenSplit::Require() : parallel::TokenSplit::Current();
  if (tokens != nullptr) tokens->RequireOwn(kOp, hidden.tensor());
  RequireCompatible(
      targets.elements() == (tokens ? hidden.shape()[0] * tokens->length() : hidden.shape().rows()),
      kOp, hidden, targets);
  TESSERA_CHECK(options.softcap == 0 || (options.softcap >= 1e-6F && options.softcap <= 1e6F), kOp,
                " takes a softcap from 1e-6 to 1e6, or 0 for none, not ", options.softcap);
  TESSERA_CHECK(std::isfinite(options.z_loss) && options.z_loss >= 0, kOp,
                " takes a finite, positive z_loss, or 0 for none, not ", options.z_loss);

  const Variable input = Cast(hidden, weight.dtype());
  const Tensor matrix = (first_class ? tokens->Gather(input.tensor()) : input.tensor()).AsMatrix();
  Tensor hidden_gradient = Differentiates({&input}) ? Tensor::EmptyLike(matrix) : Tensor();
  const PaddedHead head(weight);
  const int64_t classes = weight.shape()[0];
  const Tensor weight_gradient = head.gradient ? head.gradient.Narrow(0, classes) : Tensor();
  const Tensor totals = Tensor::Empty(hidden.device(), {2}, kFloat32);
  Tensor rows = AsInt32(kOp, targets);
  if (tokens != nullptr) {
    rows = rows.Reshape({hidden.shape()[0], tokens->length()});
    rows = first_class ? tokens->TakeGathered(rows, 1, -1) : tokens->TakeOwn(rows, 1, -1);
  }
  Tensor losses =
      RunChunks(matrix, head, classes, first_class, rows.Flatten(), options, hidden_gradient);
  if (first_class) {
    const Shape gathered = hidden.shape().With(1, tokens->gathered_length());
    losses = parallel::Slice{1, {tokens->OwnRange()}}
                 .Take(losses.Reshape(gathered.With(2, 2)))
                 .AsMatrix();
    if (hidden_gradient) hidden_gradient = tokens->Scatter(hidden_gradient.Reshape(gathered));
  }
  Launch(kernels::SumRows{.x = losses, .out = totals});

  const auto rule = [hidden_gradient, weight_gradient](Gradients& g) {
    const Tensor scale = g.Take();
    for (const Tensor& gradient : {hidden_gradient, weight_gradient}) {
      if (!gradient || internal::IsSeedOfBackward(scale)) continue;
      Launch(kernels::ScaleAdd{.x = gradient, .scale = scale, .out = gradient});
    }
    if (hidden_gradient) g.Give(0, hidden_gradient);
    if (weight_gradient) g.GiveDraft(1, weight_gradient);
  };
  return {.sum = Record(kOp, totals.Narrow(0, 1).Reshape({}), {&input, &weight}, rule),
          .weight = totals.Narrow(1, 1).Reshape({})};
}

}  // namespace tessera::ops
