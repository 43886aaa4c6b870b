// datatrove's tokens, which nanotron trains on: bare tokens in NAME.ds. NAME.ds.metadata has the
// lines "TOKENIZER|WIDTH" and "COUNT", and NAME.ds.index each document's end as a uint64. Either
// may be missing.

#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "tessera/runtime/data/formats/formats.h"
#include "tessera/tensor/arithmetic.h"

namespace tessera::token_formats {
namespace {

struct Metadata {
  int width = 0;  // Early versions do not state it.
  int64_t count = 0;
};

absl::StatusOr<Metadata> ReadMetadata(const std::string& path) {
  TESSERA_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path, 64 * kKiB));
  const std::vector<std::string> lines =
      absl::StrSplit(text, absl::ByAnyChar("\r\n"), absl::SkipWhitespace());
  Metadata metadata;
  if (lines.size() < 2 || !absl::SimpleAtoi(lines[1], &metadata.count)) {
    return Refusal(path, " is cut short or damaged: its second line is not a count of tokens");
  }
  const size_t bar = lines[0].rfind('|');
  if (bar != std::string::npos && (!absl::SimpleAtoi(lines[0].substr(bar + 1), &metadata.width) ||
                                   (metadata.width != 2 && metadata.width != 4))) {
    return Refusal(path, " is damaged: its first line does not end with a token size, |2 or |4");
  }
  return metadata;
}

absl::StatusOr<int64_t> LastDocumentEnd(const std::string& path) {
  TESSERA_ASSIGN_OR_RETURN(const auto index, File::OpenForReading(path));
  if (index->size() == 0 || index->size() % 8 != 0) {
    return Refusal(path, " is cut short: ", index->size(), " bytes are not a list of uint64");
  }
  int64_t end = 0;
  TESSERA_RETURN_IF_ERROR(index->Read(index->size() - 8, 8, &end));
  return end;
}

}  // namespace

bool IsEmptyDatatroveShard(const std::string& path) {
  std::error_code unknown;
  if (!path.ends_with(".ds") || std::filesystem::file_size(path, unknown) != 0) return false;
  const absl::StatusOr<Metadata> metadata = ReadMetadata(path + ".metadata");
  return metadata.ok() && metadata->count == 0;
}

Match MatchDatatrove(const Candidate& file) {
  if (!file.Is(".ds")) return std::nullopt;
  const std::string metadata_path = file.path + ".metadata";
  const std::string index_path = file.path + ".index";
  std::optional<int64_t> end;
  if (Exists(index_path)) {
    const absl::StatusOr<int64_t> last = LastDocumentEnd(index_path);
    if (!last.ok()) return Unreadable(file, last.status());
    end = *last;
  }
  if (!Exists(metadata_path)) {
    if (end) return InferWidth(file, *end, index_path);
    if (IsPlainText(file.head)) return std::nullopt;
    return Refusal(file.path,
                   " seems to hold datatrove's tokens, but their width is unknown: ", metadata_path,
                   " and ", index_path, " are both missing; see docs/token-files.md");
  }
  const absl::StatusOr<Metadata> metadata = ReadMetadata(metadata_path);
  if (!metadata.ok()) return Unreadable(file, metadata.status());
  if (end && *end != metadata->count) {
    return Refusal(file.path, " has side files that do not match: ", metadata_path, " says ",
                   metadata->count, " tokens, but ", index_path, " says ", *end);
  }
  if (metadata->width == 0) return InferWidth(file, metadata->count, metadata_path);
  return CheckSize(file,
                   {.count = metadata->count, .width = metadata->width, .side_file = metadata_path},
                   metadata_path);
}

}  // namespace tessera::token_formats
