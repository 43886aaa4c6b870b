// The loss masks that trainers keep beside their tokens. Ignoring one would train on the prompts.

#include <array>

#include "tessera/runtime/data/formats/formats.h"

namespace tessera::token_formats {
namespace {

// How the names of a .npy of tokens and of its mask start: in open-instruct, and in OLMo.
constexpr std::array<std::pair<std::string_view, std::string_view>, 2> kMaskPrefixes = {
    {{"token_ids", "labels_mask"}, {"input_ids", "label_mask"}}};

// "" unless `path` is a .npy whose name starts with `from`.
std::string ReplacePrefix(std::string path, std::string_view from, std::string_view to) {
  const size_t name = path.rfind('/') + 1;
  if (!path.ends_with(".npy") || path.compare(name, from.size(), from) != 0) return "";
  return path.replace(name, from.size(), to);
}

// GPT-NeoX keeps labels in a second indexed dataset.
absl::Status RefuseNeoxLabels(const std::string& path) {
  constexpr std::string_view kSuffix = "_document.bin";
  if (!path.ends_with(kSuffix)) return absl::OkStatus();
  const std::string labels = ReplaceExtension(path, kSuffix, "_label_document.bin");
  if (!Exists(labels)) return absl::OkStatus();
  return Refusal(path, " has GPT-NeoX's labels, a loss mask, in ", labels,
                 ", which are not supported; make conversations with tools/prepare_tokens.py "
                 "--chat, or move the labels away to train on every token");
}

}  // namespace

std::string LossMaskOf(const std::string& path) {
  if (path.ends_with(".ds")) return path + ".loss";
  for (const auto& [tokens, mask] : kMaskPrefixes) {
    if (std::string found = ReplacePrefix(path, tokens, mask); !found.empty()) return found;
  }
  return "";
}

std::string MaskedBy(const std::string& path) {
  if (path.ends_with(".ds.loss")) return ReplaceExtension(path, ".loss", "");
  for (const auto& [tokens, mask] : kMaskPrefixes) {
    if (std::string found = ReplacePrefix(path, mask, tokens); !found.empty()) return found;
  }
  return "";
}

absl::StatusOr<std::string> FindLossMask(const std::string& path, int64_t count) {
  TESSERA_RETURN_IF_ERROR(RefuseNeoxLabels(path));
  std::string mask_path = LossMaskOf(path);
  if (!Exists(mask_path)) {
    // open-instruct always writes one, and its data is meant for nothing else.
    if (ReplacePrefix(path, "token_ids_part_", "").empty()) return "";
    return Refusal(path, " is open-instruct's fine-tuning data, but its loss mask ", mask_path,
                   " is missing; rename the tokens and their table to train on every token");
  }
  TESSERA_ASSIGN_OR_RETURN(const auto mask, File::OpenForReading(mask_path));
  if (mask->size() == count) return mask_path;
  return Refusal(path, " does not match its loss mask ", mask_path, ", which has ", mask->size(),
                 " bytes, not one for each of ", count, " tokens");
}

}  // namespace tessera::token_formats
