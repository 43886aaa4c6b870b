// Phi-3, Phi-3.5 and Phi-4: joined projections, LongRoPE, partial rotation and residual dropout.
#include "tessera/models/families/families.h"

namespace tessera {

// transformers never applies this family's "embd_pdrop".
DecoderConfig ReadPhi3(ConfigReader& in) {
  in.SetDefaults({{"max_position_embeddings", 4096},
                  {"original_max_position_embeddings", 4096},
                  {"rms_norm_eps", 1e-5},
                  {"pad_token_id", 32000}});
  DecoderConfig config = ReadCommonKeys(in);
  config.nonlinearity = ReadActivation(in);
  config.joined_query_key_value = config.joined_gate = true;
  config.residual_dropout = in.Probability("resid_pdrop", 0);
  // The first releases called LongRoPE "su" or "yarn".
  config.ropes = {ReadRope(in, config.head_dim,
                           {.may_be_partial = true,
                            .types = {{"default", RopeType::kDefault},
                                      {"longrope", RopeType::kLongRope},
                                      {"su", RopeType::kLongRope},
                                      {"yarn", RopeType::kLongRope}}})};
  ReadOneWindow(in, config, "Phi-3", in.Has("sliding_window"));
  return config;
}

}  // namespace tessera
