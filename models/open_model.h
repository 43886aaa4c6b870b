#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "tessera/models/language_model.h"
#include "tessera/tensor/status.h"

namespace tessera {

struct OpenedModel {
  std::unique_ptr<LanguageModel> model;
  bool is_preset = false;
  bool pretrained = false;
  int64_t context = 0;       // The length of sequence that it was made for.
  double learning_rate = 0;  // A sound default for it.
};

// `source` is a preset's name or a Hugging Face folder; "./tiny" is always a folder. No weight is
// read yet: each rank reads its own rows when the model is sharded. `dropout` overrides the
// config's.
absl::StatusOr<OpenedModel> OpenModel(const std::string& source, std::optional<float> dropout = {});

// "tiny, small, ...".
std::string PresetNames();

}  // namespace tessera
