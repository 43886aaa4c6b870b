#include "tessera/tools/cli/language_task.h"

#include <filesystem>

#include "tessera/models/open_model.h"
#include "tessera/models/parallel_plans.h"
#include "tessera/runtime/cli/list_flag.h"
#include "tessera/tensor/status.h"
#include "tessera/tools/cli/language_data.h"

namespace tessera {

std::vector<Flag> LanguageFlags::List() {
  std::vector<Flag> flags = {
      TextFlag("model", "DIR|PRESET", "A Hugging Face folder, or one of " + PresetNames(), model),
      FilesFlag("data", "Text, whose bytes are the tokens, or token files", data),
      FilesFlag("eval-data", "The same, to evaluate on", eval_data),
      NumberFlag("dropout", "Overrides the model's probabilities", dropout, {.high = 0.999}),
      NumberFlag("router-loss", "The coefficient of the experts' load-balancing loss (the model's)",
                 router_loss, {.high = 1e6})};
  for (Flag& flag : flags) flag.may_change = true;  // Files may move; their contents are compared.
  flags.front().show = [this] {
    return model.empty() ? "" : TomlString(IsPreset(model) ? model : AbsolutePath(model));
  };
  flags.push_back(CountFlag("seq-len", "Tokens in a sample (the model's context, at most 1024)",
                            seq_len, 1, 1 << 24));
  flags.push_back(
      NumbersFlag("data-weights", "The share of the samples for each of --data", data_weights));
  flags.push_back(CountFlag(
      "document-end",
      "The id of the token that ends a document; documents then do not attend to each other",
      document_end, 0, INT32_MAX));
  return flags;
}

absl::StatusOr<Task> OpenLanguageTask(LanguageFlags& flags, Purpose purpose,
                                      const Application::Request& request) {
  if (!request.folder.empty()) flags.model = request.folder;
  if (flags.model.empty()) {
    return Refusal("--model is missing: give a Hugging Face folder, or one of ", PresetNames());
  }
  TESSERA_ASSIGN_OR_RETURN(const ModelSource source,
                           OpenModel(flags.model, {.dropout = flags.dropout,
                                                   .config_only = purpose == Purpose::kPlan,
                                                   .without_weights = !request.reads_weights,
                                                   .router_loss = flags.router_loss}));
  flags.router_loss = source.router_loss;
  Task task{
      .model = [build = source.build](const auto& /*mesh*/) { return build(); },
      .lr = source.learning_rate,
      .description = flags.model + (source.weight_files.empty() ? " from random weights" : ""),
      .files = source.files,
      .warnings = source.warnings,
      .base_model = source.weight_files.empty() ? "" : AbsolutePath(flags.model),
      .parallel_plan = parallel::PlanOf(*source.build())};
  task.inputs.push_back(
      {"the model's config",
       IsPreset(flags.model) ? "the preset " + flags.model : flags.model + "/config.json",
       source.canonical_config});
  const auto role = [](const std::filesystem::path& path) {
    return "the weights in " + path.filename().string();
  };
  for (const std::string& path : source.weight_files) task.inputs.push_back({role(path), path});
  for (const std::string& path : source.unused_weight_files) {
    task.inputs.push_back(
        {.role = role(path), .path = path, .instead_of = role(source.weight_files.front())});
  }
  if (!request.reads_eval_data) flags.eval_data.clear();
  if (!request.reads_data) {
    flags.data = flags.eval_data;
    flags.data_weights.clear();
    if (flags.data.empty()) return task;
  }
  TESSERA_RETURN_IF_ERROR(OpenLanguageData(flags, source, purpose, task));
  return task;
}

}  // namespace tessera
