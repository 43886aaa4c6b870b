// Files that would pass for text or for bare tokens, and are neither.

#include <array>

#include "tessera/runtime/data/formats/formats.h"
#include "tessera/runtime/data/formats/gzip.h"

namespace tessera::token_formats {
namespace {

using namespace std::string_view_literals;

// uint32: the count of items, the byte at which each starts, and the file's size.
bool IsLitdataChunk(const Candidate& file) {
  if (file.size < 12 || !file.Is(".bin")) return false;
  const int64_t items = Load<uint32_t>(file.head, 0);
  const int64_t table_end = 4 * (items + 2);
  if (items == 0 || Load<uint32_t>(file.head, 4) != table_end) return false;
  // One that is cut short is known by its name.
  if (std::filesystem::path(file.path).filename().string().starts_with("chunk-")) return true;
  uint32_t size = 0;
  return file.file.Read(table_end - 4, 4, &size).ok() && size >= file.size;
}

// A uint64 with the size of what follows, which tokens are unlikely to spell.
bool HasLengthAt(const Candidate& file, size_t offset) {
  return file.head.size() >= offset + 8 &&
         Load<uint64_t>(file.head, offset) <= file.size - offset - 8;
}

}  // namespace

absl::Status RefuseForeignFormats(const Candidate& file) {
  const std::string& path = file.path;
  const std::string_view head = file.head;
  constexpr const char* kUnpack = "; decompress it first";
  constexpr const char* kConvert = "; save its text as JSON Lines for tools/prepare_tokens.py";
  struct Signature {
    std::string_view start;
    const char* name;
    const char* advice;
  };
  static constexpr std::array kSignatures = {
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
  // gzip's signature is so short that uint16 tokens start with it now and then.
  if (file.Is(".bin") ? StartsAsGzip(head) : head.starts_with("\x1f\x8b\x08")) {
    return Refusal(path, " is compressed with gzip", kUnpack);
  }
  if (head.starts_with("BZh") && head.size() >= 10 && head.substr(4, 6) == "1AY&SY") {
    return Refusal(path, " is compressed with bzip2", kUnpack);
  }
  if (file.Is(".parquet")) return Refusal(path, " is a Parquet file", kConvert);
  if (HasLengthAt(file, 0) && head.substr(8).starts_with("{\"")) {
    return Refusal(path, " is a safetensors file; save its tokens as .npy");
  }
  if ((head.starts_with("\x80\x04\x95") || head.starts_with("\x80\x05\x95")) &&
      (!file.Is(".bin") || HasLengthAt(file, 3))) {
    return Refusal(path, " is a Python pickle, not text or tokens");
  }
  if (IsLitdataChunk(file)) {
    return Refusal(path,
                   " is a chunk of litdata, as litgpt prepares them, which is not supported; "
                   "make tokens with tools/prepare_tokens.py");
  }
  if (head.starts_with("MMIDIDX\0\0"sv) || head.starts_with("TNTIDX\0\0"sv)) {
    return Refusal(path, " is a Megatron index; name it NAME.idx, and give NAME.bin");
  }
  return absl::OkStatus();
}

}  // namespace tessera::token_formats
