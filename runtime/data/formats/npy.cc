// NumPy arrays of little-endian integers in row-major order.

#include <array>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "tessera/runtime/data/formats/formats.h"
#include "tessera/tensor/arithmetic.h"
#include "tessera/tensor/status.h"

namespace tessera::token_formats {
namespace {

// The longest sample that --seq-len allows, and its last target.
constexpr int64_t kLongestConversation = (1 << 24) + 1;

struct NpyHeader {
  int64_t offset = 0;  // Of the first element.
  int width = 0;       // Of each, in bytes.
  bool is_signed = false;
  std::vector<int64_t> shape;
  int64_t elements = 1;
};

// What lies between `before` and the next `after`, or "?".
std::string Between(const std::string& text, const std::string& before, const char* after) {
  const size_t found = text.find(before);
  if (found == std::string::npos) return "?";
  const size_t end = text.find_first_of(after, found + before.size());
  return end == std::string::npos ? "?"
                                  : text.substr(found + before.size(), end - found - before.size());
}

absl::StatusOr<NpyHeader> ReadNpyHeader(const File& file) {
  const auto damaged = [&](const char* how) {
    return Refusal(file.name(), " is not a sound .npy file: ", how);
  };
  std::array<uint8_t, 12> start{};
  if (file.size() < std::ssize(start)) return damaged("it is cut short");
  TESSERA_RETURN_IF_ERROR(file.Read(0, std::ssize(start), start.data()));
  if (start[6] < 1 || start[6] > 3) return damaged("its version is unknown");
  const int64_t text_offset = start[6] == 1 ? 10 : 12;
  int64_t length = 0;
  for (int64_t i = text_offset - 1; i >= 8; --i) length = length << 8 | start[i];
  if (length > 64 * kKiB) return damaged("its header is above the limit of 64 KiB");
  if (text_offset + length > file.size()) return damaged("it is cut short");

  // A Python literal: {'descr': '<u2', 'fortran_order': False, 'shape': (3, 4), }
  std::string text(length, '\0');
  TESSERA_RETURN_IF_ERROR(file.Read(text_offset, length, text.data()));
  absl::StrReplaceAll({{" ", ""}, {"\"", "'"}}, &text);
  const std::string type = Between(text, "'descr':'", "'");
  const std::string order = Between(text, "'fortran_order':", ",}");
  if (type.size() != 3 || (type[0] != '<' && type[0] != '|') ||
      (type[1] != 'u' && type[1] != 'i') ||
      std::string_view("1248").find(type[2]) == std::string_view::npos) {
    return Refusal(file.name(), " holds \"", absl::CHexEscape(type.substr(0, 20)),
                   "\", but tokens are little-endian integers; convert it with astype(\"<u4\")");
  }
  NpyHeader header{
      .offset = text_offset + length, .width = type[2] - '0', .is_signed = type[1] == 'i'};
  for (const auto word : absl::StrSplit(Between(text, "'shape':(", ")"), ',', absl::SkipEmpty())) {
    int64_t& extent = header.shape.emplace_back();
    if (!absl::SimpleAtoi(word, &extent) || extent < 0 ||
        __builtin_mul_overflow(header.elements, extent, &header.elements) ||
        header.elements > int64_t{1} << 56) {
      return damaged("its shape cannot be read");
    }
  }
  if (order != "False" && (order != "True" || header.shape.size() > 1)) {
    return Refusal(file.name(),
                   " is not in row-major order; convert it with numpy.ascontiguousarray");
  }
  const int64_t expected = header.offset + header.elements * header.width;
  if (file.size() == expected) return header;
  return Refusal(file.name(), file.size() < expected ? " is cut short" : " is damaged",
                 ": its header makes ", expected, " bytes, but it has ", file.size());
}

}  // namespace

Match MatchNumpy(const Candidate& file) {
  if (!IsNumpy(file.head)) return std::nullopt;
  // Megatron leaves these beside its tokens, where a glob finds them.
  if (absl::StrContains(file.path, "_indexmap_") && file.Is("_idx.npy")) {
    return Refusal(file.path, " is Megatron's cached order of samples, not tokens; leave it out");
  }
  TESSERA_ASSIGN_OR_RETURN(const NpyHeader header, ReadNpyHeader(file.file));
  const std::vector<int64_t>& shape = header.shape;
  const bool has_conversations =
      shape.size() == 3 && (shape[1] == 2 || shape[1] == 3) && shape[2] >= 2;
  if (shape.size() != 1 && shape.size() != 2 && !has_conversations) {
    return Refusal(file.path, " has ", shape.size(),
                   " dimensions; tokens are [count] or [rows, count], and conversations [count, 2, "
                   "length] or, "
                   "packed, [count, 3, length]");
  }
  if (has_conversations && shape[2] > kLongestConversation) {
    return Refusal(file.path, " has conversations of ", shape[2], " tokens; the limit is ",
                   kLongestConversation);
  }
  return TokenLayout{.offset = header.offset,
                     .count = header.elements,
                     .width = header.width,
                     .is_signed = header.is_signed,
                     .conversation_length = has_conversations ? shape[2] : 0,
                     .is_packed = has_conversations && shape[1] == 3};
}

}  // namespace tessera::token_formats
