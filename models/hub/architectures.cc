#include "tessera/models/hub/architectures.h"

#include "tessera/models/decoder/decoder.h"
#include "tessera/models/families/families.h"

namespace tessera {
namespace {

using Builder = absl::StatusOr<std::unique_ptr<LanguageModel>> (*)(ConfigReader&);

template <typename Architecture, auto kRead>
absl::StatusOr<std::unique_ptr<LanguageModel>> Build(ConfigReader& in) {
  const auto config = kRead(in);
  TESSERA_RETURN_IF_ERROR(in.status());
  return std::make_unique<Architecture>(config);
}

}  // namespace

absl::StatusOr<std::unique_ptr<LanguageModel>> BuildModel(ConfigReader& config) {
  const ConfigReader::Table<Builder> families = {
      {"llama", Build<Decoder, ReadLlama>},     {"mistral", Build<Decoder, ReadMistral>},
      {"qwen2", Build<Decoder, ReadQwen2>},     {"qwen3", Build<Decoder, ReadQwen3>},
      {"gemma2", Build<Decoder, ReadGemma2>},   {"gemma3_text", Build<Decoder, ReadGemma3>},
      {"phi3", Build<Decoder, ReadPhi3>},       {"olmo2", Build<Decoder, ReadOlmo2>},
      {"smollm3", Build<Decoder, ReadSmolLm3>}, {"ministral", Build<Decoder, ReadMistral>},
      {"mixtral", Build<Decoder, ReadMixtral>}, {"qwen3_moe", Build<Decoder, ReadQwen3Moe>},
      {"gpt2", Build<Gpt2, ReadGpt2>},
  };
  config.Require(config.Has("model_type"), "\"model_type\" is missing");
  const Builder build = config.Lookup("model_type", families);
  config.Require(!config.Has("quantization_config"),
                 "a quantized model cannot be trained, and it has a \"quantization_config\"");
  config.Require(config.Switch("is_causal", true), "\"is_causal\" must be true");
  config.Require(!config.Has("per_layer_config"), "\"per_layer_config\" is not supported");
  return build(config);
}

}  // namespace tessera
