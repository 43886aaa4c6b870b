// The load-balancing loss of a model's `SparseMlp` layers. In its forward:
//
//   moe::BalancingLoss balancing(batch["targets"]);
//   for (Block& block : blocks_) x = block(x);
//   return balancing.AddTo(head_(x, batch["targets"]), /*coefficient=*/0.01);
#pragma once

#include <vector>

#include "tessera/autograd/loss.h"

namespace tessera::moe {

// For one sequence and one layer, the loss is
//
//   experts * sum over e of (the share of tokens that take e) * (their mean probability for e),
//
// which is `top_k` when the load is even. It is averaged over the layers, and a sequence counts as
// much as it does in the model's own loss. So it does not depend on ranks or micro-batches.
//
// From its construction to `AddTo`, it collects from the layers that this thread calls, also inside
// blocks that are recomputed. Their inputs are [batch, tokens, width].
class BalancingLoss {
 public:
  // `targets` are [batch, length], and negative where there is none. A sequence counts once for
  // each of its targets, and the tokens after its last are padding, which is left out. If
  // undefined, all tokens count, and so do all sequences equally; context and tensor parallelism
  // refuse that.
  explicit BalancingLoss(Tensor targets = {});
  ~BalancingLoss();
  BalancingLoss(const BalancingLoss&) = delete;
  BalancingLoss& operator=(const BalancingLoss&) = delete;

  // For a router of your own, as `SparseMlp` does for its: `probabilities` are fp32
  // [batch, tokens, experts], and `choices` int32 [batch, tokens, k], all different and in range
  // for a token. It does nothing unless a loss is collecting.
  static void Observe(const Variable& probabilities, const Tensor& choices);

  // Adds `coefficient` times the balancing loss in training mode. In any mode it adds these
  // metrics, unless `loss` has its own of the name:
  //
  //   router_loss       The balancing loss, without the coefficient.
  //   max_expert_load   A sequence's tokens at the fullest expert of any layer, over an even share.
  //   expert_rounds     Under expert parallelism, the most rounds of all-to-alls of any layer.
  //
  // If no layer was called, it returns `loss` as it is. Call it once.
  Loss AddTo(Loss loss, double coefficient);

 private:
  // Sums over this rank's counted tokens, as [batch, experts].
  struct LayerSums {
    Variable probabilities;
    Tensor choices;
    int64_t top_k = 0;
  };

  void Add(const Variable& probabilities, const Tensor& choices);
  void ChooseTokens(const Tensor& probabilities);

  Tensor targets_;
  Tensor counted_;  // fp32 [batch, this rank's tokens, 1]: 1 for a token that counts, and else 0.
  Tensor lengths_;  // fp32 [batch]: the tokens that count on all ranks, and at least 1.
  std::vector<LayerSums> layers_;
};

}  // namespace tessera::moe
