// The data sources behind `OpenTokens`.
#pragma once

#include <span>
#include <vector>

#include "tessera/runtime/data/token_data.h"
#include "tessera/runtime/data/token_file.h"

namespace tessera {

// Every token is checked when it is read. Looking at the first ones at the start refuses most bad
// data before the run, at a cost that does not grow with the data.
inline constexpr int64_t kTokensCheckedAtStart = 8 * kMiB;

std::vector<Field> TokenFields(const TokenOptions& options);

// Files that follow each other, as one sequence of items: tokens, or rows of conversations.
class TokenSource : public DataSource {
 public:
  TokenSource(std::vector<TokenFile> files, const TokenOptions& options);

  std::vector<Field> fields() const override { return TokenFields(options_); }
  absl::Status Read(int64_t index, std::span<void* const> outputs) const final;

  const std::vector<TokenFile>& files() const { return files_; }

 protected:
  struct Sample {
    std::span<int32_t> tokens;
    std::span<int32_t> targets;
    std::span<int32_t> positions;  // Empty unless documents are marked.
  };

  virtual absl::Status ReadSample(int64_t index, const Sample& sample) const = 0;

  int64_t items() const { return starts_.back(); }
  // An item's file, and its number there.
  std::pair<const TokenFile&, int64_t> Locate(int64_t item) const;
  const TokenOptions& options() const { return options_; }

 private:
  std::vector<TokenFile> files_;
  TokenOptions options_;
  std::vector<int64_t> starts_ = {0};
};

// Both check the start of their files.
absl::StatusOr<std::shared_ptr<DataSource>> OpenTokenStream(std::vector<TokenFile> files,
                                                            const TokenOptions& options);
absl::StatusOr<std::shared_ptr<DataSource>> OpenConversations(std::vector<TokenFile> files,
                                                              const TokenOptions& options);

// The files of a source that `OpenTokens` made, or of such parts of a mixture. The source owns
// them.
std::vector<const TokenFile*> TokenFilesOf(const DataSource& source);

}  // namespace tessera
