#pragma once

#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "tessera/models/decoder/attention.h"

namespace tessera {

class DecoderBlock : public Layer<Variable(Variable, TokenPositions)> {
 public:
  DecoderBlock(const Place& place, const DecoderConfig& config, const BlockConfig& block);

 private:
  struct Norms {
    Norms(Module& block, const DecoderConfig& config, const NormNames& names);

    std::optional<RmsNorm> input, output;
  };
  using Sublayer = absl::FunctionRef<Variable(const Variable& input, const Variable& residual)>;

  Variable Forward(const Variable& x, const TokenPositions& positions) override;
  // x + dropout(output norm(sublayer(input norm(x)))).
  Variable AddSublayer(const Variable& x, Norms& norms, Sublayer sublayer) const;

  float dropout_;
  Norms attention_norms_;
  DecoderAttention attention_;
  Norms mlp_norms_;
  std::unique_ptr<FeedForward> mlp_;
};

}  // namespace tessera
