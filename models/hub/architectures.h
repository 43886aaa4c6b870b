#pragma once

#include <memory>

#include "tessera/models/hub/config_reader.h"
#include "tessera/models/language_model.h"

namespace tessera {

// The model that a config.json describes, with random init rules. A value that changes the maths in
// a way that Tessera lacks is refused.
absl::StatusOr<std::unique_ptr<LanguageModel>> BuildModel(ConfigReader& config);

}  // namespace tessera
