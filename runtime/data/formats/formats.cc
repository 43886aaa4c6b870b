#include "tessera/runtime/data/formats/formats.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"

namespace tessera::token_formats {
namespace {

// Whether every second value is below `small`, and a third of the others are at least `large`.
// Zeros may be padding, and do not count.
bool Alternates(std::string_view bytes, int width, uint64_t small, uint64_t large) {
  const auto pairs = std::ssize(bytes) / (2 * width);
  int64_t found = 0;
  int64_t not_zero = 0;
  for (int64_t i = 0; i < pairs; ++i) {
    uint64_t low = 0;
    uint64_t high = 0;
    std::memcpy(&low, &bytes[2 * i * width], width);
    std::memcpy(&high, &bytes[(2 * i + 1) * width], width);
    if (high >= small) return false;
    if (low >= large) ++found;
    if (low > 0) ++not_zero;
  }
  return found >= 16 && found > not_zero / 3;
}

constexpr const char* kStale = "; one of the two is cut short, or left over from other data";

}  // namespace

absl::StatusOr<std::string> ReadBytes(const File& file, int64_t offset, int64_t bytes) {
  std::string result(bytes, '\0');
  TESSERA_RETURN_IF_ERROR(file.Read(offset, bytes, result.data()));
  return result;
}

bool Exists(const std::string& path) {
  std::error_code unknown;
  return std::filesystem::exists(std::filesystem::symlink_status(path, unknown));
}

std::string ReplaceExtension(const std::string& path, std::string_view old_extension,
                             std::string_view new_extension) {
  return path.substr(0, path.size() - old_extension.size()).append(new_extension);
}

bool IsPlainText(std::string_view bytes) {
  return std::ranges::none_of(bytes, [](unsigned char byte) {
    return absl::ascii_iscntrl(byte) && !absl::ascii_isspace(byte);
  });
}

bool LooksWider(std::string_view bytes, int width) {
  if (width != 2) return Alternates(bytes, width, 1, 4);
  // The upper halves of vocabularies of up to 2^18 and 2^20 tokens.
  return Alternates(bytes, width, 4, 4) || Alternates(bytes, width, 16, 256);
}

absl::StatusOr<TokenLayout> LayoutOfDtypeCode(uint64_t code, const std::string& source) {
  // Codes 6 and 7 are floats, whose widths the trainers disagree on. Only fairseq has 9 and 10.
  constexpr std::array kWidths = {0, 1, 1, 2, 4, 8, 0, 0, 2, 4, 8};
  if (code == 6 || code == 7) {
    return Refusal(source, " has dtype code ", code, ", a float type, but tokens are integers");
  }
  if (code == 0 || code >= kWidths.size()) {
    return Refusal(source, " has the unknown dtype code ", code);
  }
  return TokenLayout{.width = kWidths[code], .is_signed = code >= 2 && code <= 5};
}

absl::StatusOr<TokenLayout> CheckSize(const Candidate& file, TokenLayout layout,
                                      const std::string& source) {
  if (layout.count < 0 || layout.count > int64_t{1} << 56) {
    return Refusal(file.path, " cannot be read: ", source, " has a damaged count of tokens");
  }
  const int64_t expected = layout.offset + layout.count * layout.width;
  if (file.size == expected) return layout;
  if (!layout.side_file.empty()) {
    return Refusal(file.path, " does not match ", source, ", which says ", layout.count,
                   " tokens of ", layout.width, " bytes: it has ", file.size, " bytes, not ",
                   expected, kStale);
  }
  return Refusal(file.path, file.size < expected ? " is cut short" : " is damaged", ": ", source,
                 " says ", layout.count, " tokens, which makes ", expected, " bytes, but it has ",
                 file.size);
}

absl::Status Unreadable(const Candidate& file, const absl::Status& cause) {
  return {cause.code(), absl::StrCat(file.path, " cannot be read: ", cause.message())};
}

absl::StatusOr<TokenLayout> InferWidth(const Candidate& file, int64_t count,
                                       const std::string& side_file) {
  for (const int width : {1, 2, 4, 8}) {
    if (file.size % width != 0 || file.size / width != count) continue;
    // A file that is cut to exactly half fits too, at half of the width.
    if (LooksWider(file.head, width)) {
      return Refusal(file.path, " does not match ", side_file, ", whose ", count,
                     " tokens would have ", width, " bytes each: they seem wider", kStale);
    }
    return TokenLayout{
        .count = count, .width = width, .side_file = side_file, .width_is_inferred = true};
  }
  return Refusal(file.path, " does not match ", side_file, ", which says ", count,
                 " tokens: no width makes that ", file.size, " bytes", kStale);
}

}  // namespace tessera::token_formats
