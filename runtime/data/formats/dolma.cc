// dolma's and OLMo's tokens: NAME.npy is bare tokens, with no NumPy header. Each row of NAME.csv.gz
// starts with a document's first token and its end, so the last row has the count of tokens.

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "tessera/runtime/data/formats/formats.h"
#include "tessera/runtime/data/formats/gzip.h"
#include "tessera/tensor/arithmetic.h"

namespace tessera::token_formats {
namespace {

constexpr size_t kDocumentsProbed = 16;
// Of text. Inflating every table to its end would take every rank about a second a shard.
constexpr int64_t kTableBytesBeforeProbe = kMiB;

// Parses the table piece by piece, in constant memory.
class DocumentTable {
 public:
  explicit DocumentTable(std::string path) : path_(std::move(path)) {}

  absl::Status Parse(std::string_view text) {
    for (const char character : text) {
      if (character == '"') {
        is_quoted_ = !is_quoted_;  // A document's id may have line breaks.
      } else if (!is_quoted_ && (character == '\n' || character == '\r')) {
        TESSERA_RETURN_IF_ERROR(EndRow());
      } else if (row_.size() < 48) {
        row_ += character;
      }
    }
    return absl::OkStatus();
  }

  absl::Status Finish() {
    if (is_quoted_) return Refusal(path_, " is damaged: row ", rows_ + 1, " has an unclosed quote");
    return EndRow();
  }

  int64_t end() const { return end_; }
  // Of the first documents that are not empty.
  const std::vector<int64_t>& first_ends() const { return first_ends_; }

 private:
  absl::Status EndRow() {
    if (rows_ == 0 && row_.starts_with("\xef\xbb\xbf")) row_.erase(0, 3);
    const std::string row = std::exchange(row_, "");
    if (absl::StripAsciiWhitespace(row).empty()) return absl::OkStatus();
    ++rows_;
    const std::pair<std::string, std::string> fields = absl::StrSplit(row, ',');
    int64_t start = 0;
    int64_t end = 0;
    if (!absl::SimpleAtoi(fields.first, &start) || !absl::SimpleAtoi(fields.second, &end)) {
      return Refusal(path_, " is damaged: row ", rows_, " does not start with START,END");
    }
    if (start != end_ || end < start) {
      return Refusal(path_, " is damaged: row ", rows_, " has the tokens from ", start, " to ", end,
                     ", but the rows before it end at ", end_);
    }
    if (end > start && first_ends_.size() < kDocumentsProbed) first_ends_.push_back(end);
    end_ = end;
    return absl::OkStatus();
  }

  std::string path_;
  std::string row_;  // Its start only.
  bool is_quoted_ = false;
  int64_t rows_ = 0;
  int64_t end_ = 0;
  std::vector<int64_t> first_ends_;
};

// Whether the first documents and the file all end with one token, the end-of-text token.
absl::StatusOr<bool> EndsAlike(const Candidate& file, const DocumentTable& table, int width) {
  if (file.size % width != 0 || table.end() > file.size / width || LooksWider(file.head, width)) {
    return false;
  }
  TESSERA_ASSIGN_OR_RETURN(const auto last, ReadBytes(file.file, file.size - width, width));
  for (const int64_t end : table.first_ends()) {
    TESSERA_ASSIGN_OR_RETURN(const auto token, ReadBytes(file.file, (end - 1) * width, width));
    if (token != last) return false;
  }
  return true;
}

// The one width at which the documents end where the table says, or 0.
absl::StatusOr<int> ProbeWidth(const Candidate& file, const DocumentTable& table) {
  if (table.first_ends().size() < kDocumentsProbed) return 0;
  int found = 0;
  for (const int width : {1, 2, 4, 8}) {
    TESSERA_ASSIGN_OR_RETURN(const bool fits, EndsAlike(file, table, width));
    if (fits && found != 0) return 0;
    if (fits) found = width;
  }
  return found;
}

absl::StatusOr<int64_t> CountTokens(const Candidate& file, const std::string& table_path) {
  // A row is far shorter than 64 times its document, so a gzip bomb is given up on early.
  const int64_t limit = std::min(kGiB, 16 * kMiB + 64 * std::min(file.size, kGiB));
  TESSERA_ASSIGN_OR_RETURN(const auto source, File::OpenForReading(table_path));
  GzipReader reader(*source, limit);
  DocumentTable table(table_path);
  for (int64_t bytes = 0;;) {
    TESSERA_ASSIGN_OR_RETURN(const std::string_view text, reader.Next());
    if (text.empty()) break;
    TESSERA_RETURN_IF_ERROR(table.Parse(text));
    const bool was_short = bytes < kTableBytesBeforeProbe;
    bytes += std::ssize(text);
    if (was_short && bytes >= kTableBytesBeforeProbe) {
      TESSERA_ASSIGN_OR_RETURN(const int width, ProbeWidth(file, table));
      if (width != 0) return file.size / width;
    }
  }
  TESSERA_RETURN_IF_ERROR(table.Finish());
  return table.end();
}

}  // namespace

Match MatchDolma(const Candidate& file) {
  if (!file.Is(".npy")) return std::nullopt;
  // The first tokens may spell the signature by chance, but not a key of the header as well.
  if (IsNumpy(file.head) && file.head.find("descr") != std::string_view::npos) return std::nullopt;
  const std::string table = ReplaceExtension(file.path, ".npy", ".csv.gz");
  if (Exists(table)) {
    const absl::StatusOr<int64_t> count = CountTokens(file, table);
    if (!count.ok()) return Unreadable(file, count.status());
    return InferWidth(file, *count, table);
  }
  // OLMo's fine-tuning data has no table, but its mask has a byte for each token.
  if (const std::string mask = LossMaskOf(file.path); Exists(mask)) {
    TESSERA_ASSIGN_OR_RETURN(const auto bytes, File::OpenForReading(mask));
    return InferWidth(file, bytes->size(), mask);
  }
  return Refusal(file.path, " lacks the .npy signature. If it has dolma's or OLMo's bare tokens, ",
                 "their width is unknown, because ", table, " is missing; see docs/token-files.md");
}

}  // namespace tessera::token_formats
