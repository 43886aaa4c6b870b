#include "tessera/tools/cli/language_data.h"

#include <filesystem>

#include "tessera/runtime/data/mixture.h"
#include "tessera/runtime/data/token_paths.h"
#include "tessera/runtime/data/token_source.h"
#include "tessera/tensor/status.h"

namespace tessera {
namespace {

// Stands in for files that a plan cannot see.
class UnseenTokens : public DataSource {
 public:
  explicit UnseenTokens(const TokenOptions& options) : options_(options) {}
  // It makes whole rounds of most batches.
  int64_t size() const override { return int64_t{720720} << 20; }
  std::vector<Field> fields() const override { return TokenFields(options_); }
  absl::Status Read(int64_t /*index*/, std::span<void* const> /*outputs*/) const override {
    return Refusal("a plan has no samples");
  }

 private:
  TokenOptions options_;
};

bool AllExist(const std::vector<std::string>& paths) {
  std::error_code missing;
  return !paths.empty() && std::ranges::all_of(paths, [&](const auto& path) {
    return std::filesystem::exists(path, missing);
  });
}

struct Survey {
  int64_t row_length = 0;  // The --seq-len that the longest rows of conversations were made for.
  bool has_packed = false;
  bool has_stream = false;
};

// Refuses text that the model would misread.
absl::Status SurveyFiles(const std::vector<std::string>& paths, const std::string& model,
                         const ModelSource& source, Survey& survey) {
  for (const std::string& path : paths) {
    TESSERA_ASSIGN_OR_RETURN(const TokenLayout file, RecognizeTokens(path));
    survey.row_length = std::max(survey.row_length, file.conversation_length - 1);
    survey.has_packed = survey.has_packed || file.is_packed;
    survey.has_stream = survey.has_stream || file.conversation_length == 0;
    if (!file.is_text || !source.has_tokenizer) continue;
    return Refusal(path, " is raw text, but ", model,
                   " has a tokenizer of its own. Make tokens first, and train on those:\n"
                   "  tools/prepare_tokens.py --model ",
                   model, " --out tokens.bin ", path,
                   "\n  Installed, that script is tessera-prepare-tokens. For chats, add --chat "
                   "and write a .npy.");
  }
  return absl::OkStatus();
}

absl::Status CheckWeights(const LanguageFlags& flags) {
  const std::vector<double>& weights = flags.data_weights;
  if (weights.empty()) return absl::OkStatus();
  if (weights.size() != flags.data.size()) {
    return Refusal("--data-weights needs one weight for each of --data, but has ", weights.size(),
                   " for ", flags.data.size(), "; a folder, or a pattern in quotes, counts as one");
  }
  return std::ranges::max(weights) > 0 ? absl::OkStatus() : Refusal("--data-weights are all 0");
}

absl::StatusOr<std::shared_ptr<DataSource>> OpenMixture(const LanguageFlags& flags,
                                                        const TokenOptions& options) {
  std::vector<WeightedData> parts;
  for (size_t i = 0; i < flags.data.size(); ++i) {
    TESSERA_ASSIGN_OR_RETURN(const auto data, OpenTokens({flags.data[i]}, options));
    if (data->size() == 0) return Refusal(flags.data[i], " has no sample");
    parts.push_back({data, flags.data_weights[i]});
  }
  return MixData(std::move(parts));
}

// A wrong --document-end would otherwise do nothing, and say nothing.
absl::Status WarnIfNoDocumentEnds(int64_t token, Task& task) {
  constexpr int64_t kMostTokens = kMiB;
  int64_t seen = 0;
  for (const TokenFile* file : TokenFilesOf(*task.data)) {
    if (file->layout().conversation_length > 0) continue;
    std::vector<int32_t> tokens(std::min(file->layout().count, kMostTokens - seen));
    TESSERA_RETURN_IF_ERROR(file->Read(0, tokens));
    if (std::ranges::count(tokens, token) > 0) return absl::OkStatus();
    seen += std::ssize(tokens);
    if (seen == kMostTokens) break;
  }
  if (seen == 0) return absl::OkStatus();
  task.warnings.push_back(
      absl::StrCat("--document-end ", token, " is none of the first ", seen, " tokens of --data"));
  return absl::OkStatus();
}

}  // namespace

absl::Status OpenLanguageData(LanguageFlags& flags, const ModelSource& source, Purpose purpose,
                              Task& task) {
  TESSERA_RETURN_IF_ERROR(CheckWeights(flags));
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> files, ResolveTokenPaths(flags.data));
  // The run stores the files themselves, so that a resume does not see what a folder has gained.
  // Weights need the names that they go with.
  if (flags.data_weights.empty()) flags.data = files;
  TESSERA_ASSIGN_OR_RETURN(flags.eval_data, ResolveTokenPaths(flags.eval_data));
  for (size_t i = 0; i < files.size(); ++i) {
    task.inputs.push_back({absl::StrCat("data file ", i + 1), files[i]});
  }
  const bool unseen = purpose == Purpose::kPlan &&
                      !(AllExist(files) && (flags.eval_data.empty() || AllExist(flags.eval_data)));
  task.data_is_placeholder = unseen;

  Survey survey;
  if (!unseen) {
    if (files.empty()) return Refusal("--data is missing: give the files to train on");
    TESSERA_RETURN_IF_ERROR(SurveyFiles(files, flags.model, source, survey));
    TESSERA_RETURN_IF_ERROR(SurveyFiles(flags.eval_data, flags.model, source, survey));
  }
  const int64_t length = flags.seq_len.value_or(
      survey.row_length > 0 ? survey.row_length : std::min<int64_t>(source.context, 1024));
  flags.seq_len = length;
  if (length > source.most_positions.value_or(length)) {
    return Refusal("--seq-len ", length, " is beyond the ", *source.most_positions,
                   " positions of ", flags.model, "; give at most that");
  }
  const TokenOptions options{length, source.vocabulary, survey.has_packed || flags.document_end,
                             flags.document_end};
  if (unseen) {
    task.data = std::make_shared<UnseenTokens>(options);
    if (!flags.eval_data.empty()) task.eval_data = task.data;
    return absl::OkStatus();
  }
  TESSERA_ASSIGN_OR_RETURN(task.data, flags.data_weights.empty() ? OpenTokens(files, options)
                                                                 : OpenMixture(flags, options));
  if (!flags.eval_data.empty()) {
    TESSERA_ASSIGN_OR_RETURN(task.eval_data, OpenTokens(flags.eval_data, options));
  }
  if (!flags.document_end) return absl::OkStatus();
  if (!survey.has_stream) {
    task.warnings.emplace_back(
        "--document-end has no effect on conversations; prepare_tokens.py --pack packs those");
  }
  return WarnIfNoDocumentEnds(*flags.document_end, task);
}

}  // namespace tessera
