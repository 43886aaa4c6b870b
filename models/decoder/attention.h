#pragma once

#include <optional>
#include <vector>

#include "tessera/autograd/fused.h"
#include "tessera/autograd/layers/norm.h"
#include "tessera/autograd/ops/attention.h"
#include "tessera/models/decoder/config.h"

namespace tessera {

// Where a batch's tokens are in their sequences.
struct TokenPositions {
  Tensor rope;       // The RoPE table; undefined for NoPE.
  Tensor documents;  // Undefined unless the samples are packed.
};

// Takes the activations, their positions, and a residual to add the result to if it is defined.
class DecoderAttention : public Layer<Variable(Variable, TokenPositions, Variable)> {
 public:
  DecoderAttention(const Place& place, const DecoderConfig& config, const BlockConfig& block);

 private:
  Variable Forward(const Variable& x, const TokenPositions& positions,
                   const Variable& residual) override;
  Variable Attend(const Variable& x, const TokenPositions& positions);
  Variable NormalizeAndRotate(RmsNorm& norm, const Variable& x, const Tensor& rope) const;

  int64_t heads_;
  int64_t key_value_heads_;
  ops::AttentionOptions options_;
  bool normalizes_per_head_;
  std::optional<Linear> query_, key_, value_, query_key_value_, output_;
  std::vector<Linear*> input_projections_;  // The three, or the joined one.
  std::optional<RmsNorm> query_norm_, key_norm_;
};

}  // namespace tessera
