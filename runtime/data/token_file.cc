#include "tessera/runtime/data/token_file.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "absl/strings/match.h"
#include "tessera/runtime/data/npy.h"
#include "tessera/tensor/arithmetic.h"
#include "tessera/tensor/io/file.h"
#include "tessera/tensor/status.h"

namespace tessera {
namespace {

using namespace std::string_view_literals;

constexpr int64_t kLlmcHeaderBytes = 1024;

template <typename T>
T ValueAt(std::string_view bytes, size_t index) {
  T value{};
  std::memcpy(&value, &bytes[index * sizeof(T)], sizeof(T));
  return value;
}

absl::Status RefuseKnownFormats(const std::string& path, std::string_view head) {
  constexpr const char* kUnpack = "; decompress it first";
  constexpr const char* kConvert = "; save its text as JSON Lines for tools/prepare_tokens.py";
  struct Signature {
    std::string_view start;
    const char* name;
    const char* advice;
  };
  static constexpr std::array kSignatures = {
      Signature{"\x1f\x8b\x08"sv, "compressed with gzip", kUnpack},
      Signature{"\x28\xb5\x2f\xfd"sv, "compressed with zstd", kUnpack},
      Signature{"\xfd\x37zXZ\0"sv, "compressed with xz", kUnpack},
      Signature{"\x04\x22\x4d\x18"sv, "compressed with lz4", kUnpack},
      Signature{"7z\xbc\xaf\x27\x1c"sv, "a compressed 7z archive", kUnpack},
      Signature{"PK\x03\x04"sv, "a compressed zip or .npz archive, or a PyTorch file",
                "; unpack it first"},
      Signature{"PAR1\x15"sv, "a Parquet file", kConvert},
      Signature{"ARROW1\0\0"sv, "an Arrow file", kConvert},
      Signature{"version https://git-lfs"sv, "only a Git LFS pointer", "; run git lfs pull"}};
  for (const auto& [start, name, advice] : kSignatures) {
    if (head.starts_with(start)) return Refusal(path, " is ", name, advice);
  }
  if (head.starts_with("BZh") && head.size() >= 10 && head.substr(4, 6) == "1AY&SY") {
    return Refusal(path, " is compressed with bzip2", kUnpack);
  }
  if (absl::EndsWithIgnoreCase(path, ".parquet"))
    return Refusal(path, " is a Parquet file", kConvert);
  return absl::OkStatus();
}

absl::Status CheckText(const std::string& path, std::string_view head) {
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
  if (const size_t all = fewer + more; all > head.size() / 512 &&
                                       head.find_first_not_of('\0') != std::string_view::npos &&
                                       head.find_last_not_of('\0') > head.find('\0')) {
    return Refusal(path, " is not text; a file of tokens has a name that ends with .bin or .npy");
  }
  return absl::OkStatus();
}

absl::StatusOr<TokenFile> OpenLlmc(TokenFile file, std::string_view head, int64_t size,
                                   int version) {
  if (size < kLlmcHeaderBytes) return Refusal(file.path, " is cut short within its llm.c header");
  if (ValueAt<int32_t>(head, 1) != version) {
    return Refusal(file.path, " has llm.c's version ", ValueAt<int32_t>(head, 1),
                   ", but its magic number goes with version ", version);
  }
  file.offset = kLlmcHeaderBytes;
  file.count = ValueAt<uint32_t>(head, 2);
  const int64_t expected = file.offset + file.count * file.width;
  if (size == expected) return file;
  return Refusal(file.path, size < expected ? " is cut short" : " is damaged", ": its header says ",
                 file.count, " tokens, which makes ", expected, " bytes, but it has ", size);
}

absl::StatusOr<TokenFile> OpenHeaderless(TokenFile file, std::string_view head, int64_t size) {
  if (size > kLlmcHeaderBytes && head.find_first_not_of('\0', 12) >= kLlmcHeaderBytes) {
    const int64_t count = ValueAt<uint32_t>(head, 2);
    if (size == kLlmcHeaderBytes + 2 * count || size == kLlmcHeaderBytes + 4 * count) {
      return Refusal(file.path, " has an llm.c header with the unknown magic number ",
                     ValueAt<int32_t>(head, 0));
    }
  }
  if (size % 2 != 0)
    return Refusal(file.path, " is cut short: uint16 tokens cannot have an odd size");
  // In wider tokens, every second half is next to nothing.
  size_t wide = 0;
  for (size_t i = 0; i < head.size() / 4; ++i) {
    const auto pair = ValueAt<uint32_t>(head, i);
    if (pair >= 4 << 16)
      wide = 0, i = head.size();
    else if (pair % (1 << 16) >= 4)
      ++wide;
  }
  if (wide >= 64 && wide > head.size() / 12) {
    return Refusal(file.path,
                   " seems to hold 32- or 64-bit tokens, but a .bin without a header is read as "
                   "uint16; save it as .npy");
  }
  file.width = 2;
  file.count = size / 2;
  return file;
}

absl::StatusOr<TokenFile> OpenNpy(TokenFile file, const File& source) {
  TESSERA_ASSIGN_OR_RETURN(const NpyHeader header, ReadNpyHeader(source));
  const std::vector<int64_t>& shape = header.shape;
  const bool has_conversations = shape.size() == 3 && shape[1] == 2 && shape[2] >= 2;
  if (shape.size() != 1 && shape.size() != 2 && !has_conversations) {
    return Refusal(
        file.path, " has ", shape.size(),
        " dimensions; tokens are [count] or [rows, count], and conversations [count, 2, length]");
  }
  file.offset = header.offset;
  file.count = header.elements;
  file.width = header.width;
  file.is_signed = header.is_signed;
  file.conversation_length = has_conversations ? shape[2] : 0;
  return file;
}

absl::StatusOr<TokenFile> Recognize(const File& source, std::string_view head) {
  const std::string& path = source.name();
  TokenFile file{.path = path};
  if (head.starts_with("\x93NUMPY") || absl::EndsWithIgnoreCase(path, ".npy")) {
    if (!head.starts_with("\x93NUMPY")) TESSERA_RETURN_IF_ERROR(RefuseKnownFormats(path, head));
    return OpenNpy(file, source);
  }
  const int32_t magic = head.size() >= 4 ? ValueAt<int32_t>(head, 0) : 0;
  if (magic == 20240520 || magic == 20240801) {
    file.width = magic == 20240520 ? 2 : 4;
    return OpenLlmc(file, head, source.size(), magic == 20240520 ? 1 : 7);
  }
  TESSERA_RETURN_IF_ERROR(RefuseKnownFormats(path, head));
  if (absl::EndsWithIgnoreCase(path, ".bin")) return OpenHeaderless(file, head, source.size());
  TESSERA_RETURN_IF_ERROR(CheckText(path, head));
  file.is_text = true;
  file.count = source.size();
  return file;
}

}  // namespace

absl::StatusOr<TokenFile> TokenFile::Open(const std::string& path) {
  TESSERA_ASSIGN_OR_RETURN(const auto source, File::OpenForReading(path));
  if (source->size() == 0) return Refusal(path, " is empty");
  std::string head(std::min(source->size(), 4 * kKiB), '\0');
  TESSERA_RETURN_IF_ERROR(source->Read(0, std::ssize(head), head.data()));
  TESSERA_ASSIGN_OR_RETURN(TokenFile file, Recognize(*source, head));
  if (file.count == 0) return Refusal(path, " is empty: it has a header and no tokens");
  return file;
}

absl::Status TokenFile::Read(int64_t first, std::span<int32_t> values, int64_t vocabulary,
                             bool labels) const {
  TESSERA_ASSIGN_OR_RETURN(const auto source, File::OpenForReading(path));
  std::string bytes(values.size() * width, '\0');
  TESSERA_RETURN_IF_ERROR(source->Read(offset + first * width, std::ssize(bytes), bytes.data()));
  const int unused_bits = 64 - 8 * width;
  for (size_t i = 0; i < values.size(); ++i) {
    uint64_t bits = 0;
    for (int byte = 0; byte < width; ++byte) {
      bits |= uint64_t{static_cast<uint8_t>(bytes[i * width + byte])} << 8 * byte;
    }
    const auto value = is_signed ? static_cast<int64_t>(bits << unused_bits) >> unused_bits
                                 : static_cast<int64_t>(std::min<uint64_t>(bits, INT64_MAX));
    if (value >= vocabulary || (value < 0 && !labels)) {
      const int64_t index = first + static_cast<int64_t>(i);
      return Refusal(path, ": token ", value, " at offset ", index,
                     is_text ? "" : absl::StrCat(" (byte ", offset + index * width, ")"),
                     " is beyond the model's vocabulary of ", vocabulary,
                     is_text ? "; each byte of a text file is a token"
                             : "; was the file made with this model's tokenizer?");
    }
    values[i] = static_cast<int32_t>(std::max<int64_t>(value, -1));
  }
  return absl::OkStatus();
}

}  // namespace tessera
