#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tessera/models/language_model.h"

namespace tessera {

// A preset or a Hugging Face folder, checked and ready to make models from.
struct ModelSource {
  // Makes a model, whose init rules read this rank's rows from the weights, if there are any.
  std::function<std::unique_ptr<LanguageModel>()> build;

  int64_t vocabulary = 0;
  int64_t context = 0;                    // The sequence length that it was trained for.
  std::optional<int64_t> most_positions;  // Set if it cannot take a longer one at all.
  double learning_rate = 0;               // A sound default for it.
  bool has_tokenizer = false;

  std::vector<std::string> weight_files;
  std::string canonical_config;  // The same however config.json was formatted.
  // By name, the contents of config.json and of the tokenizer's files.
  std::map<std::string, std::string> files;

  std::vector<std::string> unused_weight_files;  // Shards beside a model.safetensors, which wins.
  std::vector<std::string> warnings;
  // The coefficient of the load-balancing loss in the models that it builds, if they have experts.
  std::optional<double> router_loss;
};

struct OpenOptions {
  std::optional<float> dropout;  // Overrides the config's.
  bool config_only = false;      // Leaves any weights and tokenizer alone.
  bool without_weights = false;  // Leaves only the weights alone.
  // For a model with experts. If unset, it is the config's "router_aux_loss_coef"; but with weights
  // it is 0 unless "output_router_logits" is true, as in transformers.
  std::optional<double> router_loss;
};

// `source` is a preset's name or a folder; "./tiny" is always a folder.
absl::StatusOr<ModelSource> OpenModel(const std::string& source, const OpenOptions& options = {});

bool IsPreset(const std::string& name);
// "tiny, small, ...".
std::string PresetNames();

}  // namespace tessera
