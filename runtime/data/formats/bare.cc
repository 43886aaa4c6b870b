// The formats that nothing marks: nanoGPT's uint16, and text.

#include <algorithm>
#include <array>

#include "tessera/runtime/data/formats/formats.h"
#include "tessera/tensor/arithmetic.h"

namespace tessera::token_formats {

absl::StatusOr<TokenLayout> AsBareUint16(const Candidate& file) {
  // Tokens below 2,304 have a control character for their upper byte, and real data has many.
  if (file.size >= kKiB && IsPlainText(file.head)) {
    return Refusal(file.path,
                   " holds text, but a .bin is read as uint16 tokens; rename it to .txt");
  }
  if (file.size % 2 != 0) {
    return Refusal(file.path, " is cut short: uint16 tokens cannot have an odd size");
  }
  if (LooksWider(file.head, 2)) {
    const std::string index = ReplaceExtension(file.path, ".bin", ".idx");
    return Refusal(file.path,
                   " seems to hold 32- or 64-bit tokens, but a .bin without a header is read as "
                   "uint16; save it as .npy. If it is Megatron's, its index ",
                   index, Exists(index) ? " is damaged" : " is missing");
  }
  return TokenLayout{.count = file.size / 2, .width = 2};
}

absl::StatusOr<TokenLayout> AsText(const Candidate& file) {
  using namespace std::string_view_literals;
  const std::string& path = file.path;
  const std::string_view head = file.head;
  if (head.starts_with("PAR1") && head.find('\0') != std::string_view::npos) {
    return Refusal(path,
                   " is a Parquet file; save its text as JSON Lines for tools/prepare_tokens.py");
  }
  std::array<size_t, 2> zeros{};
  for (size_t i = 0; i < head.size(); ++i) zeros[i % 2] += head[i] == '\0' ? 1 : 0;
  const auto [fewer, more] = std::ranges::minmax(zeros);
  if (head.starts_with("\xff\xfe\0\0"sv) || head.starts_with("\0\0\xfe\xff"sv)) {
    return Refusal(path, " is in UTF-32; save it as UTF-8");
  }
  if (head.starts_with("\xff\xfe") || head.starts_with("\xfe\xff") ||
      (more > head.size() / 16 && fewer < more / 8)) {
    return Refusal(
        path, " is in UTF-16; save it as UTF-8. If it holds uint16 tokens, end its name with .bin");
  }
  // A file of nothing but zeros is text with a hole in it.
  const bool has_zeros = fewer + more > head.size() / 512 &&
                         head.find_first_not_of('\0') != std::string_view::npos &&
                         head.find_last_not_of('\0') > head.find('\0');
  // A tenth of random bytes are such, even if none is zero. Logs have escapes and backspaces.
  const size_t controls = std::ranges::count_if(head, [](char byte) {
    return byte != '\0' && byte != '\x1b' && byte != '\b' && !IsPlainText({&byte, 1});
  });
  if (has_zeros || controls > std::max<size_t>(16, head.size() / 20)) {
    return Refusal(path, " is not text; a file of tokens has a name that ends with .bin or .npy");
  }
  return TokenLayout{.count = file.size, .is_text = true};
}

}  // namespace tessera::token_formats
