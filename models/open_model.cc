#include "tessera/models/open_model.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_join.h"
#include "tessera/models/hub/architectures.h"
#include "tessera/models/hub/weights.h"
#include "tessera/models/presets.h"

namespace tessera {
namespace {

constexpr double kScratchLearningRate = 3e-4;
constexpr double kFineTuningLearningRate = 3e-5;

absl::StatusOr<OpenedModel> FromConfig(nlohmann::json values, const std::string& source,
                                       std::optional<float> dropout) {
  ConfigReader config(std::move(values), source);
  OpenedModel opened;
  opened.context = config.Count("max_position_embeddings", 2048, INT32_MAX);
  TESSERA_ASSIGN_OR_RETURN(opened.model, BuildModel(config, dropout));
  opened.context = opened.model->most_positions().value_or(opened.context);
  return opened;
}

}  // namespace

absl::StatusOr<OpenedModel> OpenModel(const std::string& source, std::optional<float> dropout) {
  const auto preset =
      std::ranges::find_if(Presets(), [&](const Preset& p) { return p.name == source; });
  if (preset != Presets().end()) {
    TESSERA_ASSIGN_OR_RETURN(nlohmann::json values, ParseJsonObject(preset->config, source));
    TESSERA_ASSIGN_OR_RETURN(OpenedModel opened, FromConfig(std::move(values), source, dropout));
    opened.is_preset = true;
    opened.learning_rate = preset->learning_rate;
    return opened;
  }

  std::error_code ignored;
  if (!std::filesystem::is_directory(source, ignored)) {
    return Refusal("model ", source, " is neither a folder with a config.json nor a preset (",
                   PresetNames(), ")");
  }
  const std::filesystem::path path = std::filesystem::path(source) / "config.json";
  TESSERA_ASSIGN_OR_RETURN(nlohmann::json values, ReadJsonObject(path));
  TESSERA_ASSIGN_OR_RETURN(OpenedModel opened, FromConfig(std::move(values), path, dropout));
  TESSERA_ASSIGN_OR_RETURN(opened.pretrained, AttachWeights(source, *opened.model));
  opened.learning_rate = opened.pretrained ? kFineTuningLearningRate : kScratchLearningRate;
  return opened;
}

std::string PresetNames() {
  return absl::StrJoin(Presets(), ", ",
                       [](std::string* out, const Preset& preset) { out->append(preset.name); });
}

}  // namespace tessera
