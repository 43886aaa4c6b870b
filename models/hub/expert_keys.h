// The keys of config.json that the mixture-of-experts families share.
#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "tessera/autograd/moe/sparse_mlp.h"
#include "tessera/models/decoder/config.h"
#include "tessera/models/hub/config_reader.h"

namespace tessera {

// What a family decides for its sparse layers.
struct ExpertKeys {
  int64_t default_count = 0;
  int64_t hidden = 0;
  bool renormalize = true;
  std::string module = "mlp";
  moe::MatrixNames names;
  bool may_have_none = false;  // Whether 0 experts make a dense model.
};

// The number of experts under either of its names, "num_experts_per_tok", "router_aux_loss_coef"
// and "output_router_logits". Gives experts to the blocks whose index `is_sparse`. `config` has its
// sizes and its nonlinearity already.
void ReadExperts(ConfigReader& in, DecoderConfig& config, const ExpertKeys& keys,
                 absl::FunctionRef<bool(int64_t)> is_sparse);

}  // namespace tessera
