#include "tessera/runtime/data/token_data.h"

#include <algorithm>
#include <array>

#include "tessera/runtime/data/token_file.h"
#include "tessera/runtime/data/token_paths.h"
#include "tessera/runtime/data/token_source.h"
#include "tessera/tensor/status.h"

namespace tessera {
namespace {

// Every token is checked when it is read. Looking at the first ones at the start refuses most bad
// data before the run, at a cost that does not grow with the data.
constexpr int64_t kTokensCheckedAtStart = 8 * kMiB;
// Of all files together; see `WatchedFile`.
constexpr int64_t kBytesChecksummedAtStart = 64 * kMiB;

// Files that follow each other, as one sequence of tokens or of conversations.
class TokenFiles : public DataSource {
 public:
  TokenFiles(std::vector<TokenFile> files, const TokenOptions& options)
      : files_(std::move(files)), options_(options) {
    for (const TokenFile& file : files_) {
      const int64_t each = std::max<int64_t>(1, 2 * file.layout().conversation_length);
      starts_.push_back(starts_.back() + file.layout().count / each);
    }
  }

  std::vector<Field> fields() const override {
    return {{"tokens", {options_.length}, kInt32}, {"targets", {options_.length}, kInt32}};
  }
  const std::vector<TokenFile>& files() const { return files_; }
  int64_t items() const { return starts_.back(); }

 protected:
  // An item's file, and its number there.
  std::pair<const TokenFile&, int64_t> Locate(int64_t item) const {
    const size_t index = std::ranges::upper_bound(starts_, item) - starts_.begin() - 1;
    return {files_[index], item - starts_[index]};
  }
  const TokenOptions& options() const { return options_; }

 private:
  std::vector<TokenFile> files_;
  TokenOptions options_;
  std::vector<int64_t> starts_ = {0};
};

class TokenStream : public TokenFiles {
 public:
  using TokenFiles::TokenFiles;

  int64_t size() const override { return (items() - 1) / options().length; }

  absl::Status Read(int64_t index, std::span<void* const> outputs) const override {
    const int64_t length = options().length;
    std::vector<int32_t> tokens(length + 1);
    TESSERA_RETURN_IF_ERROR(ReadTokens(index * length, tokens));
    std::copy_n(tokens.begin(), length, static_cast<int32_t*>(outputs[0]));
    const std::span targets(static_cast<int32_t*>(outputs[1]), length);
    std::copy_n(tokens.begin() + 1, length, targets.begin());
    return ApplyLossMasks(index * length + 1, targets);
  }

  absl::Status CheckStart() const {
    const int64_t count = std::min(items(), kTokensCheckedAtStart);
    std::vector<int32_t> tokens;
    for (int64_t first = 0; first < count; first += std::ssize(tokens)) {
      tokens.resize(std::min(64 * kKiB, count - first));
      TESSERA_RETURN_IF_ERROR(ReadTokens(first, tokens));
      TESSERA_RETURN_IF_ERROR(ApplyLossMasks(first, tokens));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status ReadTokens(int64_t first, std::span<int32_t> tokens) const {
    return ForEachFile(first, tokens, [](const TokenFile& file, int64_t start, auto part) {
      return file.Read(start, part);
    });
  }

  absl::Status ApplyLossMasks(int64_t first, std::span<int32_t> targets) const {
    return ForEachFile(first, targets, [](const TokenFile& file, int64_t start, auto part) {
      return file.ApplyLossMask(start, part);
    });
  }

  // Splits `tokens`, which start at number `first` of the stream, where files end.
  template <typename Visit>
  absl::Status ForEachFile(int64_t first, std::span<int32_t> tokens, const Visit& visit) const {
    while (!tokens.empty()) {
      const auto [file, start] = Locate(first);
      const int64_t count = std::min(std::ssize(tokens), file.layout().count - start);
      TESSERA_RETURN_IF_ERROR(visit(file, start, tokens.first(count)));
      tokens = tokens.subspan(count);
      first += count;
    }
    return absl::OkStatus();
  }
};

class Conversations : public TokenFiles {
 public:
  using TokenFiles::TokenFiles;

  int64_t size() const override { return items(); }

  absl::Status Read(int64_t index, std::span<void* const> outputs) const override {
    const auto [file, number] = Locate(index);
    const int64_t stored = file.layout().conversation_length;
    const std::span tokens(static_cast<int32_t*>(outputs[0]), options().length);
    const std::span targets(static_cast<int32_t*>(outputs[1]), options().length);
    std::ranges::fill(tokens, 0);
    std::ranges::fill(targets, -1);
    TESSERA_RETURN_IF_ERROR(file.Read(2 * number * stored, tokens.first(stored - 1)));
    return file.Read((2 * number + 1) * stored + 1, targets.first(stored - 1),
                     /*labels=*/true);
  }

  absl::Status CheckStart() const {
    // Short rows count for more, since each takes two reads.
    const int64_t most =
        CeilDiv(kTokensCheckedAtStart, 2 * std::max<int64_t>(options().length, 256));
    std::vector<int32_t> row(options().length);
    const std::array<void*, 2> outputs = {row.data(), row.data()};
    for (int64_t i = 0; i < std::min(size(), most); ++i) TESSERA_RETURN_IF_ERROR(Read(i, outputs));
    return absl::OkStatus();
  }
};

}  // namespace

std::span<const TokenFile> TokenFilesOf(const DataSource& source) {
  const auto* tokens = dynamic_cast<const TokenFiles*>(&source);
  return tokens == nullptr ? std::span<const TokenFile>() : tokens->files();
}

absl::StatusOr<std::shared_ptr<DataSource>> OpenTokens(const std::vector<std::string>& paths,
                                                       const TokenOptions& options) {
  if (paths.empty() || options.length < 1) return Refusal("tokens need a file and a length");
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> resolved, ResolveTokenPaths(paths));
  std::vector<TokenFile> files;
  int64_t checksum_budget = kBytesChecksummedAtStart;
  for (const std::string& path : resolved) {
    TESSERA_ASSIGN_OR_RETURN(TokenFile file,
                             TokenFile::Open(path, options.vocabulary, checksum_budget));
    files.push_back(std::move(file));
    const int64_t stored = files.back().layout().conversation_length;
    if ((stored > 0) != (files.front().layout().conversation_length > 0)) {
      return Refusal("only one of ", resolved.front(), " and ", path,
                     " has conversations; a run cannot mix them with other data");
    }
    if (stored - 1 > options.length) {
      return Refusal(path, " has conversations for --seq-len ", stored - 1, ", which ",
                     options.length,
                     " would cut; give that, or prepare the file with a shorter one");
    }
  }
  if (files.front().layout().conversation_length > 0) {
    auto conversations = std::make_shared<Conversations>(std::move(files), options);
    TESSERA_RETURN_IF_ERROR(conversations->CheckStart());
    return conversations;
  }

  auto stream = std::make_shared<TokenStream>(std::move(files), options);
  if (stream->size() == 0) {
    return Refusal(resolved.front(), resolved.size() > 1 ? " and the other files have " : " has ",
                   stream->items(), " tokens, but one sample needs ", options.length + 1,
                   "; give more data or lower --seq-len");
  }
  TESSERA_RETURN_IF_ERROR(stream->CheckStart());
  return stream;
}

}  // namespace tessera
