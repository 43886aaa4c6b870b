#include "tessera/models/hub/expert_keys.h"

namespace tessera {
namespace {

constexpr int64_t kMostExperts = 4096;

// transformers takes both names in every family, and version 5 writes the second.
int64_t ReadCount(ConfigReader& in, const ExpertKeys& keys) {
  const auto read = [&](const char* key, int64_t fallback) -> int64_t {
    if (keys.may_have_none && in.Integer(key, fallback) == 0) return 0;
    return in.Count(key, fallback, kMostExperts);
  };
  const int64_t first = read("num_experts", keys.default_count);
  const int64_t count = read("num_local_experts", first);
  in.Require(!in.Has("num_experts") || count == first,
             "\"num_experts\" and \"num_local_experts\" name the same number, but differ");
  return count;
}

}  // namespace

void ReadExperts(ConfigReader& in, DecoderConfig& config, const ExpertKeys& keys,
                 absl::FunctionRef<bool(int64_t)> is_sparse) {
  const int64_t count = ReadCount(in, keys);
  if (count == 0) return;
  const moe::SparseMlpOptions options{.experts = {.count = count,
                                                  .width = config.width,
                                                  .hidden = keys.hidden,
                                                  .nonlinearity = config.nonlinearity,
                                                  .init = Init::Normal(config.init_deviation),
                                                  .names = keys.names},
                                      .top_k = in.Count("num_experts_per_tok", {}, count),
                                      .renormalize = keys.renormalize};
  for (int64_t i = 0; i < std::ssize(config.blocks); ++i) {
    if (!is_sparse(i)) continue;
    config.blocks[i].mlp_name = keys.module;
    config.blocks[i].mlp = [options](const Place& place, const DecoderConfig& /*config*/) {
      return std::make_unique<moe::SparseMlp>(place, options);
    };
    config.router_loss = in.NotNegative("router_aux_loss_coef", 0.001);
  }
  config.fine_tunes_with_router_loss = in.Switch("output_router_logits", false);
}

}  // namespace tessera
