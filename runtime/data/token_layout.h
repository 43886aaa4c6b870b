#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace tessera {

// Where the tokens of a file are, and what they look like; see docs/token-files.md.
struct TokenLayout {
  int64_t offset = 0;  // Of the first value.
  int64_t count = 0;
  int width = 1;  // Of a value, in bytes.
  bool is_signed = false;
  bool is_text = false;
  // If not zero, the file has conversations: this many tokens, and then as many labels, for each.
  int64_t conversation_length = 0;
  bool is_packed = false;  // A row then has several conversations, and their positions come third.

  std::string side_file;           // The one that gave the width, if any.
  bool width_is_inferred = false;  // The side file has only a count, which the size was divided by.
  // If not empty, this file has a byte for each token: 1 if the token is a target, and else 0.
  std::string mask_file;

  // Of a row of conversations; 1 for a stream of tokens.
  int64_t values_per_item() const {
    return conversation_length > 0 ? (is_packed ? 3 : 2) * conversation_length : 1;
  }
};

// Tells the format from the file's name, its first bytes and its side files, and refuses what only
// looks like one.
absl::StatusOr<TokenLayout> RecognizeTokens(const std::string& path);

}  // namespace tessera
