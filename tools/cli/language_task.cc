#include "tessera/tools/cli/language_task.h"

#include <filesystem>

#include "tessera/models/open_model.h"
#include "tessera/runtime/data/token_data.h"
#include "tessera/runtime/data/token_layout.h"
#include "tessera/runtime/data/token_paths.h"
#include "tessera/tensor/status.h"

namespace tessera {
namespace {

// Stands in for files that a plan cannot see.
class UnseenTokens : public DataSource {
 public:
  explicit UnseenTokens(int64_t length) : length_(length) {}
  // It makes whole rounds of most batches.
  int64_t size() const override { return int64_t{720720} << 20; }
  std::vector<Field> fields() const override {
    return {{"tokens", {length_}, kInt32}, {"targets", {length_}, kInt32}};
  }
  absl::Status Read(int64_t /*index*/, std::span<void* const> /*outputs*/) const override {
    return Refusal("a plan has no samples");
  }

 private:
  int64_t length_;
};

bool AllExist(const std::vector<std::string>& paths) {
  std::error_code missing;
  return !paths.empty() && std::ranges::all_of(paths, [&](const auto& path) {
    return std::filesystem::exists(path, missing);
  });
}

// Refuses text that the model would misread, and returns the length that conversations call for.
absl::StatusOr<int64_t> ExamineFiles(const LanguageFlags& flags, const ModelSource& source) {
  int64_t longest = 0;
  for (const auto* paths : {&flags.data, &flags.eval_data}) {
    for (const std::string& path : *paths) {
      TESSERA_ASSIGN_OR_RETURN(const TokenLayout file, RecognizeTokens(path));
      longest = std::max(longest, file.conversation_length - 1);
      if (!file.is_text || !source.has_tokenizer) continue;
      return Refusal(path, " is raw text, but ", flags.model,
                     " has a tokenizer of its own. Make tokens first, and train on those:\n"
                     "  tools/prepare_tokens.py --model ",
                     flags.model, " --out tokens.bin ", path);
    }
  }
  return longest;
}

absl::Status OpenData(LanguageFlags& flags, const ModelSource& source, Purpose purpose,
                      Task& task) {
  // The run stores the files themselves, so that a resume does not see what a folder has gained.
  TESSERA_ASSIGN_OR_RETURN(flags.data, ResolveTokenPaths(flags.data));
  TESSERA_ASSIGN_OR_RETURN(flags.eval_data, ResolveTokenPaths(flags.eval_data));
  const bool unseen =
      purpose == Purpose::kPlan &&
      !(AllExist(flags.data) && (flags.eval_data.empty() || AllExist(flags.eval_data)));
  task.data_is_placeholder = unseen;
  if (!unseen && flags.data.empty())
    return Refusal("--data is missing: give the files to train on");
  TESSERA_ASSIGN_OR_RETURN(const int64_t needed, unseen ? 0 : ExamineFiles(flags, source));
  const int64_t length =
      flags.seq_len.value_or(needed > 0 ? needed : std::min<int64_t>(source.context, 1024));
  flags.seq_len = length;
  if (length > source.most_positions.value_or(length)) {
    return Refusal("--seq-len ", length, " is beyond the ", *source.most_positions,
                   " positions of ", flags.model, "; give at most that");
  }
  const auto open =
      [&](const std::vector<std::string>& paths) -> absl::StatusOr<std::shared_ptr<DataSource>> {
    if (unseen) return std::make_shared<UnseenTokens>(length);
    return OpenTokens(paths, {length, source.vocabulary});
  };
  TESSERA_ASSIGN_OR_RETURN(task.data, open(flags.data));
  if (!flags.eval_data.empty()) {
    TESSERA_ASSIGN_OR_RETURN(task.eval_data, open(flags.eval_data));
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<Flag> LanguageFlags::List() {
  std::vector<Flag> flags = {
      TextFlag("model", "DIR|PRESET", "A Hugging Face folder, or one of " + PresetNames(), model),
      FilesFlag("data", "Text, whose bytes are the tokens, or token files", data),
      FilesFlag("eval-data", "The same, to evaluate on", eval_data),
      NumberFlag("dropout", "Overrides the model's probabilities", dropout, {.high = 0.999})};
  for (Flag& flag : flags) flag.may_change = true;  // Files may move; their contents are compared.
  flags.front().show = [this] {
    return model.empty() ? "" : TomlString(IsPreset(model) ? model : AbsolutePath(model));
  };
  flags.push_back(CountFlag("seq-len", "Tokens in a sample (the model's context, at most 1024)",
                            seq_len, 1, 1 << 24));
  return flags;
}

absl::StatusOr<Task> OpenLanguageTask(LanguageFlags& flags, Purpose purpose) {
  if (flags.model.empty()) {
    return Refusal("--model is missing: give a Hugging Face folder, or one of ", PresetNames());
  }
  TESSERA_ASSIGN_OR_RETURN(
      const ModelSource source,
      OpenModel(flags.model, {.dropout = flags.dropout, .config_only = purpose == Purpose::kPlan}));
  Task task{
      .model = [build = source.build](const auto& /*mesh*/) { return build(); },
      .lr = source.learning_rate,
      .description = flags.model + (source.weight_files.empty() ? " from random weights" : ""),
      .files = source.files,
      .warnings = source.warnings};
  TESSERA_RETURN_IF_ERROR(OpenData(flags, source, purpose, task));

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
  for (size_t i = 0; i < flags.data.size(); ++i) {
    task.inputs.push_back({absl::StrCat("data file ", i + 1), flags.data[i]});
  }
  return task;
}

}  // namespace tessera
