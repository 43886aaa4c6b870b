// Each function reads one "model_type" as transformers does, with its defaults for absent keys.
// docs/models.md shows how to add one.
#pragma once

#include "tessera/models/gpt2.h"
#include "tessera/models/hub/decoder_keys.h"
#include "tessera/models/hub/rope_keys.h"

namespace tessera {

DecoderConfig ReadGemma2(ConfigReader& in);
DecoderConfig ReadGemma3(ConfigReader& in);
Gpt2Config ReadGpt2(ConfigReader& in);
DecoderConfig ReadLlama(ConfigReader& in);
DecoderConfig ReadMistral(ConfigReader& in);
DecoderConfig ReadMixtral(ConfigReader& in);
DecoderConfig ReadOlmo2(ConfigReader& in);
DecoderConfig ReadPhi3(ConfigReader& in);
DecoderConfig ReadQwen2(ConfigReader& in);
DecoderConfig ReadQwen3(ConfigReader& in);
DecoderConfig ReadQwen3Moe(ConfigReader& in);
DecoderConfig ReadSmolLm3(ConfigReader& in);

}  // namespace tessera
