#include "tessera/autograd/parallel/context_attention.h"

#include <algorithm>
#include <optional>

#include "tessera/autograd/ops/elementwise.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/kernels/reduce.h"
#include "tessera/tensor/launch.h"

namespace tessera::parallel {
namespace {

// More would hide more of the first exchange, but leave a GPU fewer heads to fill it with.
constexpr int64_t kMostStages = 4;
// Each call's statistics start at a multiple of this, as cuDNN needs them aligned.
constexpr int64_t kStatisticsMultiple = 64;

}  // namespace

// The CPU's kernel gives each of its threads a key head, so it takes larger stages. They cannot
// depend on the number of threads, in which ranks may differ.
ContextAttention::ContextAttention(std::shared_ptr<const TokenSplit> tokens,
                                   const kernels::AttentionProblem& problem, const Device& device)
    : tokens_(std::move(tokens)),
      p_(problem),
      rank_(tokens_->context().rank()),
      ranks_(tokens_->context().size()),
      chunk_(tokens_->chunk_length()),
      stage_heads_(
          CeilDiv(p_.key_value_heads, device.kind() == DeviceKind::kCpu ? 2 : kMostStages)) {}

Shape ContextAttention::StatisticsShape() const {
  return {p_.batch, 2, p_.heads, RoundUp(chunk_, kStatisticsMultiple)};
}

Range ContextAttention::ChunksSeen(int rank, int half) const {
  const int64_t own = tokens_->Chunk(rank, half);
  const int64_t first =
      p_.window > 0 ? std::max<int64_t>(own * chunk_ - p_.window + 1, 0) / chunk_ : 0;
  return {first, own + 1 - first};
}

bool ContextAttention::Sees(int rank, int half, int chunk) const {
  const Range seen = ChunksSeen(rank, half);
  return chunk >= seen.first && chunk < seen.end();
}

int64_t ContextAttention::SlotOf(int64_t chunk) const {
  const Range early = ChunksSeen(rank_, 0);
  const int64_t unseen = std::max<int64_t>(ChunksSeen(rank_, 1).first - early.end(), 0);
  return chunk - early.first - (chunk < early.end() ? 0 : unseen);
}

Tensor ContextAttention::Chunks(const Tensor& x, int64_t sample, int64_t first,
                                int64_t count) const {
  return x.Narrow(sample, 1)
      .AsMatrix()
      .Narrow(first * chunk_, count * chunk_)
      .Reshape({1, count * chunk_, x.shape().columns()});
}

ContextAttention::Stage ContextAttention::NewStage(const ops::AttentionTensors& tensors,
                                                   int64_t first_head) const {
  const Range heads{first_head, std::min(stage_heads_, p_.key_value_heads - first_head)};
  const int64_t width = heads.count * p_.head_dim;
  const auto allocate = [&](int64_t chunks) {
    return Tensor::Empty(tensors.key.device(), {p_.batch, chunks * chunk_, 2 * width},
                         tensors.key.dtype(), {.category = MemoryCategory::kWorkspace});
  };
  Stage stage{heads, allocate(2), allocate(SlotOf(tokens_->Chunk(rank_, 1)) + 1)};
  const int64_t column = first_head * p_.head_dim;
  Launch(kernels::CopyColumns{tensors.key, stage.own, p_.key_column + column, 0, width});
  Launch(kernels::CopyColumns{tensors.value, stage.own, p_.value_column + column, width, width});
  return stage;
}

Pending ContextAttention::FetchKeys(const Stage& stage, int half) const {
  const auto is_new = [&](int rank, int chunk) {
    return Sees(rank, half, chunk) && (half == 0 || !Sees(rank, 0, chunk));
  };
  std::vector<Message> messages;
  for (int64_t sample = 0; sample < p_.batch; ++sample) {
    for (const int part : {0, 1}) {
      for (int peer = 0; peer < ranks_; ++peer) {
        const int theirs = tokens_->Chunk(peer, part);
        messages.push_back(
            {is_new(peer, tokens_->Chunk(rank_, part)) ? Chunks(stage.own, sample, part) : Tensor(),
             is_new(rank_, theirs) ? Chunks(stage.seen, sample, SlotOf(theirs)) : Tensor()});
      }
    }
  }
  return tokens_->context().Start(Collective::kUnevenAllToAll, "keys and values", messages);
}

template <typename Step>
void ContextAttention::ForSteps(const ops::AttentionTensors& tensors, Step step) const {
  Stage next = NewStage(tensors, 0);
  next.arrivals[0] = FetchKeys(next, 0);
  while (next.seen) {
    Stage stage = std::exchange(next, {});
    stage.arrivals[1] = FetchKeys(stage, 1);
    stage.arrivals[0].Wait();
    step(stage, 0);
    if (stage.heads.end() < p_.key_value_heads) {
      next = NewStage(tensors, stage.heads.end());
      next.arrivals[0] = FetchKeys(next, 0);
    }
    stage.arrivals[1].Wait();
    step(stage, 1);
  }
}

kernels::AttentionProblem ContextAttention::ProblemOf(const Stage& stage, int half,
                                                      int64_t sample) const {
  const Range seen = ChunksSeen(rank_, half);
  const int64_t first_head = stage.heads.first * p_.group();
  kernels::AttentionProblem p = p_;
  p.batch = 1;
  p.length = chunk_;
  p.key_length = seen.count * chunk_;
  p.heads = stage.heads.count * p_.group();
  p.key_value_heads = stage.heads.count;
  p.query_column += first_head * p.head_dim;
  p.key_column = 0;
  p.value_column = stage.heads.count * p.head_dim;
  if (p.window >= p.key_length) p.window = 0;
  p.dropout.first_sample += sample;
  p.dropout.first_row += first_head * p.dropout_length + (seen.end() - 1) * chunk_;
  p.dropout.first_column = static_cast<uint32_t>(seen.first * chunk_);
  return p;
}

ops::AttentionTensors ContextAttention::TensorsOf(const ops::AttentionTensors& tensors,
                                                  const Stage& stage, int half, int64_t sample,
                                                  const Tensor& output) const {
  const Range seen = ChunksSeen(rank_, half);
  const Tensor keys = Chunks(stage.seen, sample, SlotOf(seen.first), seen.count);
  const int64_t heads = stage.heads.count * p_.group();
  const int64_t first_row = (2 * sample + half) * p_.heads + stage.heads.first * p_.group();
  const Tensor statistics = tensors.log_sum_exp.AsMatrix().Narrow(first_row, heads).Flatten();
  Tensor starts;
  if (tensors.document_starts) {
    starts = tensors.document_starts.Reshape({2 * p_.batch, chunk_}).Narrow(2 * sample + half, 1);
    if (seen.first > 0) starts = ops::Sub(starts, seen.first * chunk_).tensor();
  }
  return {.query = Chunks(tensors.query, sample, half),
          .key = keys,
          .value = keys,
          .document_starts = starts,
          .output = Chunks(output, sample, half),
          .log_sum_exp = statistics.Narrow(0, heads * chunk_).Reshape({1, heads, chunk_})};
}

Slice ContextAttention::OutputColumns(const Stage& stage) const {
  const int64_t width = p_.group() * p_.head_dim;
  return {2, {{stage.heads.first * width, stage.heads.count * width}}};
}

void ContextAttention::Forward(const ops::AttentionTensors& tensors) const {
  Tensor output;
  ForSteps(tensors, [&](const Stage& stage, int half) {
    const Slice columns = OutputColumns(stage);
    if (half == 0) output = columns.NewPart(tensors.output);
    for (int64_t sample = 0; sample < p_.batch; ++sample) {
      ops::LaunchAttention(ProblemOf(stage, half, sample),
                           TensorsOf(tensors, stage, half, sample, output));
    }
    if (half == 1) columns.Put(std::exchange(output, {}), tensors.output);
  });
}

void ContextAttention::Backward(const ops::AttentionTensors& tensors,
                                const ops::AttentionGradients& gradients) const {
  Tensor output;
  Tensor output_gradient;
  Tensor sums;
  std::optional<Returned> previous;
  ForSteps(tensors, [&](const Stage& stage, int half) {
    if (half == 0) {
      output = OutputColumns(stage).Take(tensors.output);
      output_gradient = OutputColumns(stage).Take(gradients.output);
    }
    const int64_t chunks = ChunksSeen(rank_, half).count;
    const Tensor seen_gradient =
        Tensor::Empty(output.device(), stage.seen.shape().With(1, chunks * chunk_), output.dtype(),
                      {.category = MemoryCategory::kWorkspace});
    for (int64_t sample = 0; sample < p_.batch; ++sample) {
      const Tensor of_keys = Chunks(seen_gradient, sample, 0, chunks);
      ops::LaunchAttention(ProblemOf(stage, half, sample),
                           TensorsOf(tensors, stage, half, sample, output),
                           {.output = Chunks(output_gradient, sample, half),
                            .query = Chunks(gradients.query, sample, half),
                            .key = of_keys,
                            .value = of_keys});
    }
    Returned returned = ReturnGradients(stage, half, seen_gradient);
    if (previous) AddReturned(*std::move(previous), sums, gradients);
    previous = std::move(returned);
  });
  if (previous) AddReturned(*std::move(previous), sums, gradients);
}

ContextAttention::Returned ContextAttention::ReturnGradients(const Stage& stage, int half,
                                                             const Tensor& seen_gradient) const {
  Returned returned{stage.heads, half};
  std::vector<Message> messages(2 * p_.batch * ranks_);
  for (const int part : {0, 1}) {
    std::vector<int> senders;
    for (int peer = 0; peer < ranks_; ++peer) {
      if (Sees(peer, half, tokens_->Chunk(rank_, part))) senders.push_back(peer);
    }
    returned.parts[part] =
        Tensor::Empty(stage.own.device(), stage.own.shape().With(1, std::ssize(senders) * chunk_),
                      stage.own.dtype(), {.category = MemoryCategory::kWorkspace});
    for (int64_t sample = 0; sample < p_.batch; ++sample) {
      const std::span round = std::span(messages).subspan((2 * sample + part) * ranks_, ranks_);
      for (int i = 0; i < std::ssize(senders); ++i) {
        round[senders[i]].receive = Chunks(returned.parts[part], sample, i);
      }
      for (int peer = 0; peer < ranks_; ++peer) {
        const int theirs = tokens_->Chunk(peer, part);
        if (!Sees(rank_, half, theirs)) continue;
        round[peer].send = Chunks(seen_gradient, sample, theirs - ChunksSeen(rank_, half).first);
      }
    }
  }
  returned.arrival = tokens_->context().Start(Collective::kUnevenAllToAll,
                                              "gradients of keys and values", messages);
  return returned;
}

// A rank's first chunk of queries sees its first chunk of keys, and likewise the second. No first
// chunk of queries sees a second chunk of keys.
void ContextAttention::AddReturned(Returned returned, Tensor& sums,
                                   const ops::AttentionGradients& gradients) const {
  const int64_t width = returned.heads.count * p_.head_dim;
  if (returned.half == 0) {
    sums = Tensor::Empty(gradients.key.device(), {p_.batch, 2 * chunk_, 2 * width}, kFloat32,
                         {.category = MemoryCategory::kWorkspace});
  }
  kernels::SumInOrder sum;
  for (const int part : {0, 1}) {
    const int64_t senders = returned.parts[part].shape()[1] / chunk_;
    for (int64_t sample = 0; senders > 0 && sample < p_.batch; ++sample) {
      sum.items.push_back(
          {returned.parts[part].Narrow(sample, 1).Reshape({senders, chunk_ * 2 * width}),
           Destination{Chunks(sums, sample, part).Flatten(), /*accumulate=*/part < returned.half}});
    }
  }
  returned.arrival.Wait();
  Launch(std::move(sum));
  if (returned.half == 0) return;
  const Tensor both = ops::Cast(std::exchange(sums, {}), gradients.key.dtype()).tensor();
  const int64_t column = returned.heads.first * p_.head_dim;
  Launch(kernels::CopyColumns{both, gradients.key, 0, p_.key_column + column, width});
  Launch(kernels::CopyColumns{both, gradients.value, width, p_.value_column + column, width});
}

}  // namespace tessera::parallel
