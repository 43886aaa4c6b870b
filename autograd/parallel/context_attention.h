#pragma once

#include <array>
#include <memory>
#include <vector>

#include "tessera/autograd/ops/attend.h"
#include "tessera/autograd/parallel/token_split.h"

namespace tessera::parallel {

// Causal attention of a context-parallel rank's two chunks of queries to the keys of all ranks.
//
// A rank receives only the chunks of keys and values that causality and the window let it see. They
// arrive side by side, so that one call of the usual kernel serves a chunk of queries, and no
// partial softmaxes are merged. That memory is bounded by working in stages, of a few key heads
// each. A step is one chunk of queries in one stage, and the next step's keys travel meanwhile:
//
//   communication   keys 0 | keys 1 | keys 2, gradients 0 | keys 3, gradients 1
//   compute                | step 0 | step 1              | step 2
//
// Backward fetches the keys again, and returns their gradients, which their owner sums in fp32.
class ContextAttention {
 public:
  // `problem` is that of the rank's gathered tokens, with the whole sequence's window and dropout.
  ContextAttention(std::shared_ptr<const TokenSplit> tokens,
                   const kernels::AttentionProblem& problem, const Device& device);

  // Of the `log_sum_exp` that both take. Its layout is their own.
  Shape StatisticsShape() const;
  // Document starts count in the whole sequence.
  void Forward(const ops::AttentionTensors& tensors) const;
  void Backward(const ops::AttentionTensors& tensors,
                const ops::AttentionGradients& gradients) const;

 private:
  // Some key heads, with the queries that use them.
  struct Stage {
    Range heads;
    Tensor own;   // [batch, gathered tokens, width]: their keys, and then their values.
    Tensor seen;  // The same for all the chunks that this rank sees, in order.
    std::array<Pending, 2> arrivals;  // Of what each chunk of queries is the first to see.
  };

  // The chunks of keys that a chunk of queries sees.
  Range ChunksSeen(int rank, int half) const;
  bool Sees(int rank, int half, int chunk) const;
  // Where a chunk is in this rank's `Stage::seen`.
  int64_t SlotOf(int64_t chunk) const;
  // `count` chunks from `first` of one sample, in a [batch, tokens, width] tensor.
  Tensor Chunks(const Tensor& x, int64_t sample, int64_t first, int64_t count = 1) const;

  // Calls `step(stage, half)` for each, once compute may use its keys.
  template <typename Step>
  void ForSteps(const ops::AttentionTensors& tensors, Step step) const;
  Stage NewStage(const ops::AttentionTensors& tensors, int64_t first_head) const;
  Pending FetchKeys(const Stage& stage, int half) const;

  // What the kernel gets for one sample of a step. `output` has only the stage's heads.
  kernels::AttentionProblem ProblemOf(const Stage& stage, int half, int64_t sample) const;
  ops::AttentionTensors TensorsOf(const ops::AttentionTensors& tensors, const Stage& stage,
                                  int half, int64_t sample, const Tensor& output) const;
  // A stage's columns in the output.
  Slice OutputColumns(const Stage& stage) const;

  // The gradients of this rank's keys and values that a step computes on all ranks.
  struct Returned {
    Range heads;
    int half = 0;
    std::array<Tensor, 2> parts;  // For each own chunk: [batch, senders * tokens, width].
    Pending arrival;
  };
  Returned ReturnGradients(const Stage& stage, int half, const Tensor& seen_gradient) const;
  // Accumulates in `sums`, and after a stage's second step writes them to `gradients`.
  void AddReturned(Returned returned, Tensor& sums, const ops::AttentionGradients& gradients) const;

  std::shared_ptr<const TokenSplit> tokens_;
  kernels::AttentionProblem p_;
  int rank_;
  int ranks_;
  int64_t chunk_;
  int64_t stage_heads_;
};

}  // namespace tessera::parallel
