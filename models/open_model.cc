#include "tessera/models/open_model.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_join.h"
#include "tessera/models/decoder/decoder.h"
#include "tessera/models/hub/architectures.h"
#include "tessera/models/hub/weights.h"
#include "tessera/models/presets.h"
#include "tessera/tensor/io/file.h"
#include "tessera/tensor/io/json.h"

namespace tessera {
namespace {

constexpr double kScratchLearningRate = 3e-4;
constexpr double kFineTuningLearningRate = 3e-5;
constexpr int64_t kMostTokenizerBytes = 128 * kMiB;

const Preset* FindPreset(const std::string& name) {
  const auto found =
      std::ranges::find_if(Presets(), [&](const Preset& p) { return p.name == name; });
  if (found == Presets().end()) return nullptr;
  std::error_code missing;
  const bool is_folder = std::filesystem::exists(name + "/config.json", missing);
  return is_folder && found->yields_to_folder ? nullptr : &*found;
}

absl::StatusOr<ModelSource> FromConfig(const std::string& text, const std::string& name,
                                       std::optional<float> dropout) {
  TESSERA_ASSIGN_OR_RETURN(const nlohmann::json values, ParseJsonObject(text, name));
  ConfigReader config(values, name, dropout);
  TESSERA_ASSIGN_OR_RETURN(const auto model, BuildModel(config));
  const int64_t context = config.Count("max_position_embeddings", 2048, INT32_MAX);
  TESSERA_RETURN_IF_ERROR(config.status());
  return ModelSource{.build =
                         [=] {
                           ConfigReader again(values, name, dropout);
                           return *BuildModel(again);
                         },
                     .vocabulary = model->vocabulary(),
                     .context = model->most_positions().value_or(context),
                     .most_positions = model->most_positions(),
                     .learning_rate = kScratchLearningRate,
                     .canonical_config = DumpJson(values),
                     .files = {{"config.json", text}}};
}

absl::Status ReadTokenizerFiles(const std::filesystem::path& folder, ModelSource& source) {
  const std::vector<std::string> tokenizers = {"tokenizer.json", "tokenizer.model", "vocab.json",
                                               "tokenizer_config.json"};
  std::vector<std::string> names = {"merges.txt",         "special_tokens_map.json",
                                    "added_tokens.json",  "chat_template.jinja",
                                    "chat_template.json", "generation_config.json"};
  names.insert(names.end(), tokenizers.begin(), tokenizers.end());
  const std::string templates = "additional_chat_templates";
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(folder / templates, missing)) {
    if (entry.path().extension() != ".jinja") continue;
    names.push_back(templates + "/" + entry.path().filename().string());
  }
  int64_t room = kMostTokenizerBytes;
  for (const std::string& name : names) {
    if (!std::filesystem::exists(std::filesystem::symlink_status(folder / name, missing))) continue;
    TESSERA_ASSIGN_OR_RETURN(source.files[name], ReadFile(folder / name, 64 * kMiB));
    room -= std::ssize(source.files[name]);
    if (room < 0) {
      return Refusal("the tokenizer's files in ", folder.string(),
                     " are together above the limit of ", kMostTokenizerBytes / kMiB, " MiB");
    }
    if (std::ranges::count(tokenizers, name) > 0) source.has_tokenizer = true;
  }
  return absl::OkStatus();
}

// An export can keep the source's dtype only if the config, which checkpoints hold, names it.
void NameDTypeInConfig(const std::string& dtype, std::string& text) {
  nlohmann::json config = *ParseJsonObject(text, "config.json");
  const auto names_one = [&](const char* key) {
    return config.contains(key) && config[key].is_string();
  };
  if (dtype == "float32" || names_one("dtype") || names_one("torch_dtype")) return;
  config["dtype"] = dtype;
  text = DumpJson(config, 2) + "\n";
}

absl::Status AddWeights(const std::filesystem::path& folder, ModelSource& source) {
  const std::unique_ptr<LanguageModel> first = source.build();
  TESSERA_ASSIGN_OR_RETURN(const AttachedWeights weights, AttachWeights(folder, *first));
  if (weights.files.empty()) return absl::OkStatus();
  source.weight_files = weights.files;
  NameDTypeInConfig(weights.dtype, source.files["config.json"]);
  NoteUnusedShards(folder, source);
  source.learning_rate = kFineTuningLearningRate;
  source.build = [blank = source.build, attached = first->Parameters()] {
    std::unique_ptr<LanguageModel> model = blank();
    const std::vector<Parameter> parameters = model->Parameters();
    for (size_t i = 0; i < parameters.size(); ++i) parameters[i].set_init(attached[i].init());
    return model;
  };
  return absl::OkStatus();
}

absl::StatusOr<ModelSource> OpenPresetOrFolder(const std::string& source,
                                               const OpenOptions& options) {
  if (const Preset* preset = FindPreset(source)) {
    TESSERA_ASSIGN_OR_RETURN(ModelSource opened,
                             FromConfig(preset->config, source, options.dropout));
    opened.learning_rate = preset->learning_rate;
    return opened;
  }
  std::error_code ignored;
  const std::filesystem::path folder = source;
  if (!std::filesystem::is_directory(folder, ignored)) {
    return Refusal("model ", source, " is neither a folder with a config.json nor a preset (",
                   PresetNames(), ")");
  }
  const std::filesystem::path path = folder / "config.json";
  if (!std::filesystem::exists(path, ignored) &&
      std::filesystem::exists(folder / "adapter_config.json", ignored)) {
    return Refusal(source, " is a peft adapter, not a model; use its run, or a merged export");
  }
  TESSERA_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path, 16 * kMiB));
  TESSERA_ASSIGN_OR_RETURN(ModelSource opened, FromConfig(text, path, options.dropout));
  if (options.config_only) return opened;
  TESSERA_RETURN_IF_ERROR(ReadTokenizerFiles(folder, opened));
  if (!options.without_weights) TESSERA_RETURN_IF_ERROR(AddWeights(folder, opened));
  return opened;
}

absl::Status ChooseRouterLoss(std::optional<double> given, const std::string& name,
                              ModelSource& source) {
  const std::unique_ptr<LanguageModel> first = source.build();
  const auto* decoder = dynamic_cast<const Decoder*>(first.get());
  if (decoder == nullptr || !decoder->config().router_loss) {
    if (given.value_or(0) == 0) return absl::OkStatus();
    return Refusal("--router-loss is for a mixture of experts, and ", name, " has no experts");
  }
  const DecoderConfig& config = decoder->config();
  const bool is_on = source.weight_files.empty() || config.fine_tunes_with_router_loss;
  source.router_loss = given.value_or(is_on ? *config.router_loss : 0);
  source.build = [build = source.build, coefficient = *source.router_loss] {
    std::unique_ptr<LanguageModel> model = build();
    dynamic_cast<Decoder&>(*model).set_router_loss(coefficient);
    return model;
  };
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ModelSource> OpenModel(const std::string& source, const OpenOptions& options) {
  TESSERA_ASSIGN_OR_RETURN(ModelSource opened, OpenPresetOrFolder(source, options));
  TESSERA_RETURN_IF_ERROR(ChooseRouterLoss(options.router_loss, source, opened));
  return opened;
}

bool IsPreset(const std::string& name) { return FindPreset(name) != nullptr; }

std::string PresetNames() {
  return absl::StrJoin(Presets(), ", ",
                       [](std::string* out, const Preset& preset) { out->append(preset.name); });
}

}  // namespace tessera
