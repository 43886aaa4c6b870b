#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/statusor.h"

namespace tessera {

// Where the tokens of a file are, and what they look like; see docs/data.md. It does not keep the
// file open, because there may be more files than a process can hold.
struct TokenFile {
  // Tells the format from the first bytes and the name, and refuses what only looks like one.
  static absl::StatusOr<TokenFile> Open(const std::string& path);

  // Reads values from number `first` on. Each must be below `vocabulary`, and only `labels` may be
  // negative.
  absl::Status Read(int64_t first, std::span<int32_t> values, int64_t vocabulary,
                    bool labels = false) const;

  std::string path;
  bool is_text = false;
  int64_t offset = 0;  // Of the first value.
  int64_t count = 0;
  int width = 1;  // Of a value, in bytes.
  bool is_signed = false;
  // If not zero, the file has conversations: this many tokens, and then as many labels, for each.
  int64_t conversation_length = 0;
};

}  // namespace tessera
