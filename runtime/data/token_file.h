#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "tessera/runtime/data/token_layout.h"
#include "tessera/runtime/data/watched_file.h"

namespace tessera {

// Reads the tokens of one file, in any format, as they were when it was opened. It keeps no file
// open, and any thread may read.
class TokenFile {
 public:
  // See `WatchedFile` for `checksum_budget`.
  static absl::StatusOr<TokenFile> Open(const std::string& path, int64_t vocabulary,
                                        int64_t& checksum_budget);

  const std::string& path() const { return tokens_.path(); }
  const TokenLayout& layout() const { return layout_; }

  // Tokens and labels must be within the vocabulary, but a label may be negative, and is then read
  // as -1. So is a position that is negative or beyond int32.
  enum class Kind : uint8_t { kTokens, kLabels, kPositions };

  // Reads values from number `first` on.
  absl::Status Read(int64_t first, std::span<int32_t> values, Kind kind = Kind::kTokens) const;
  // `targets` are the tokens from number `first` on. Sets those to -1 that the loss mask excludes.
  absl::Status ApplyLossMask(int64_t first, std::span<int32_t> targets) const;

 private:
  TokenFile(TokenLayout layout, int64_t vocabulary, WatchedFile tokens)
      : layout_(std::move(layout)), vocabulary_(vocabulary), tokens_(std::move(tokens)) {}

  absl::Status BeyondVocabulary(int64_t value, int64_t index) const;

  TokenLayout layout_;
  int64_t vocabulary_;
  WatchedFile tokens_;
  std::optional<WatchedFile> mask_;
};

}  // namespace tessera
