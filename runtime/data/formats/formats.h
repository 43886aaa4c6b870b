#pragma once

#include <cstring>
#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/match.h"
#include "tessera/runtime/data/token_layout.h"
#include "tessera/tensor/io/file.h"

namespace tessera::token_formats {

// A file whose format is sought. It owns nothing.
struct Candidate {
  bool Is(const char* extension) const { return absl::EndsWithIgnoreCase(path, extension); }

  const File& file;
  const std::string& path;
  int64_t size;
  std::string_view head;  // Up to 4 KiB.
};

// Empty if nothing points to the format, and an error if something does but the file does not fit.
using Match = std::optional<absl::StatusOr<TokenLayout>>;

// Formats with a header.
inline bool IsNumpy(std::string_view head) { return head.starts_with("\x93NUMPY"); }
Match MatchNumpy(const Candidate& file);
Match MatchLlmc(const Candidate& file);
Match MatchLlmq(const Candidate& file);
Match MatchLitgpt(const Candidate& file);

// Formats with side files.
Match MatchMegatron(const Candidate& file);
Match MatchDatatrove(const Candidate& file);
Match MatchDolma(const Candidate& file);

// Formats with neither.
absl::StatusOr<TokenLayout> AsBareUint16(const Candidate& file);
absl::StatusOr<TokenLayout> AsText(const Candidate& file);
absl::Status RefuseForeignFormats(const Candidate& file);

// The file in which a trainer would keep the loss mask of `path`, or "". It need not exist.
std::string LossMaskOf(const std::string& path);
// The reverse: the file whose loss mask `path` would be, or "".
std::string MaskedBy(const std::string& path);
// The mask that is there for these `count` tokens, or "".
absl::StatusOr<std::string> FindLossMask(const std::string& path, int64_t count);

// Whether the file starts as an index of Megatron or fairseq does, as far as it goes.
bool IsMegatronIndex(const std::string& path);
// datatrove leaves one when its last document fills the shard before, or a task gets no documents.
bool IsEmptyDatatroveShard(const std::string& path);

// What the formats share.

// The value at byte `offset`, which `bytes` must hold.
template <typename T>
T Load(std::string_view bytes, size_t offset) {
  T value{};
  std::memcpy(&value, &bytes[offset], sizeof(T));
  return value;
}

absl::StatusOr<std::string> ReadBytes(const File& file, int64_t offset, int64_t bytes);
// True for a broken link too, so that a side file behind one is missed aloud.
bool Exists(const std::string& path);
// `path` must end with an extension as long as `old_extension`.
std::string ReplaceExtension(const std::string& path, std::string_view old_extension,
                             std::string_view new_extension);
// Whether there are no control characters but white space.
bool IsPlainText(std::string_view bytes);
// Whether values of `width` bytes seem to be the halves of wider ones.
bool LooksWider(std::string_view bytes, int width);

// The width and sign for a dtype code of Megatron, which litgpt and fairseq share. `source` has it.
absl::StatusOr<TokenLayout> LayoutOfDtypeCode(uint64_t code, const std::string& source);
// Refuses a file that has not exactly the tokens of `layout`, which is what `source` says.
absl::StatusOr<TokenLayout> CheckSize(const Candidate& file, TokenLayout layout,
                                      const std::string& source);
// Names the file in the error of one of its side files.
absl::Status Unreadable(const Candidate& file, const absl::Status& cause);
// For headerless tokens of which `side_file` gives only the count.
absl::StatusOr<TokenLayout> InferWidth(const Candidate& file, int64_t count,
                                       const std::string& side_file);

}  // namespace tessera::token_formats
