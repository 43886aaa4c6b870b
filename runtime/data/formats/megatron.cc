// The indexed datasets of Megatron-LM, GPT-NeoX and fairseq: bare tokens in NAME.bin, and their
// dtype and sequences in NAME.idx. Only the ends of the index are read, whatever its size.

#include <algorithm>

#include "tessera/runtime/data/formats/formats.h"
#include "tessera/tensor/arithmetic.h"

namespace tessera::token_formats {
namespace {

constexpr std::string_view kMmapMagic("MMIDIDX\0\0", 9);
constexpr std::string_view kLegacyMagic("TNTIDX\0\0", 8);
constexpr std::string_view kHuffmanMagic("HUFFIDX\0\0", 9);
constexpr int64_t kLongestIndexHeader = 56;

absl::Status DamagedIndex(const File& index) {
  return Refusal(index.name(), " is cut short or damaged: its ", index.size(),
                 " bytes do not fit the header of a Megatron index");
}

absl::Status CheckIndexVersion(const File& index, uint64_t version) {
  if (version == 1) return absl::OkStatus();
  return Refusal(index.name(), " is a Megatron index of version ", version,
                 "; only version 1 is known");
}

// The table at `table` has each sequence's int32 length, and then each one's int64 first byte.
// Checks that those in [first, last) follow each other, and returns the byte at which they end.
absl::StatusOr<int64_t> EndOfSequences(const File& index, int64_t table, int64_t sequences,
                                       int64_t first, int64_t last, int width) {
  const int64_t count = last - first;
  TESSERA_ASSIGN_OR_RETURN(const auto lengths, ReadBytes(index, table + 4 * first, 4 * count));
  TESSERA_ASSIGN_OR_RETURN(const auto starts,
                           ReadBytes(index, table + 4 * sequences + 8 * first, 8 * count));
  int64_t end = first == 0 ? 0 : Load<int64_t>(starts, 0);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t length = Load<int32_t>(lengths, 4 * i);
    if (Load<int64_t>(starts, 8 * i) != end || length < 0 || end < 0 || end % width != 0 ||
        __builtin_add_overflow(end, length * width, &end)) {
      return Refusal(index.name(), " is damaged: sequence ", first + i,
                     " does not follow the one before it, with tokens of ", width, " bytes");
    }
  }
  return end;
}

// A multimodal index ends with a byte for each sequence, which is 0 for text.
absl::Status CheckModes(const File& index, int64_t sequences) {
  if (sequences <= 16 * kMiB) {
    TESSERA_ASSIGN_OR_RETURN(const auto modes,
                             ReadBytes(index, index.size() - sequences, sequences));
    if (modes.find_first_not_of('\0') == std::string::npos) return absl::OkStatus();
  }
  return Refusal(index.name(), " is a multimodal Megatron index, but only text is supported");
}

// After the magic word: a uint64 version, a byte with the dtype code, and uint64 counts of
// sequences and of documents. fairseq has no documents, nor a count of them.
absl::StatusOr<TokenLayout> ReadMmapIndex(const File& index, std::string_view header) {
  TESSERA_RETURN_IF_ERROR(CheckIndexVersion(index, Load<uint64_t>(header, 9)));
  TESSERA_ASSIGN_OR_RETURN(TokenLayout layout,
                           LayoutOfDtypeCode(Load<uint8_t>(header, 17), index.name()));
  const auto sequences = Load<int64_t>(header, 18);
  if (sequences < 0 || sequences > index.size() / 12) return DamagedIndex(index);
  const bool has_documents = index.size() != 26 + 12 * sequences;
  const int64_t table = has_documents ? 34 : 26;
  if (has_documents) {
    const auto documents = Load<int64_t>(header, 26);
    if (documents < 0 || documents > index.size() / 8) return DamagedIndex(index);
    const int64_t modes = index.size() - table - 12 * sequences - 8 * documents;
    if (modes != 0 && modes != sequences) return DamagedIndex(index);
    if (modes != 0) TESSERA_RETURN_IF_ERROR(CheckModes(index, sequences));
  }
  const int64_t checked = std::min<int64_t>(sequences, 1024);
  TESSERA_RETURN_IF_ERROR(
      EndOfSequences(index, table, sequences, 0, checked, layout.width).status());
  TESSERA_ASSIGN_OR_RETURN(
      const int64_t end,
      EndOfSequences(index, table, sequences, sequences - checked, sequences, layout.width));
  layout.count = end / layout.width;
  return layout;
}

// The "lazy" and "cached" implementations. After the magic word, uint64: the version, the dtype
// code, the width, and counts of sequences, of sizes and (not in fairseq) of documents. Then two
// tables of sequences + 1 offsets, of which the second counts tokens; the sizes; the documents.
absl::StatusOr<TokenLayout> ReadLegacyIndex(const File& index, std::string_view header) {
  TESSERA_RETURN_IF_ERROR(CheckIndexVersion(index, Load<uint64_t>(header, 8)));
  TESSERA_ASSIGN_OR_RETURN(TokenLayout layout,
                           LayoutOfDtypeCode(Load<uint64_t>(header, 16), index.name()));
  const auto sequences = Load<uint64_t>(header, 32);
  const auto sizes = Load<uint64_t>(header, 40);
  const auto documents = Load<uint64_t>(header, 48);
  const auto size = static_cast<uint64_t>(index.size());
  if (Load<int64_t>(header, 24) != layout.width ||
      std::max({sequences, sizes, documents}) > size / 8) {
    return DamagedIndex(index);
  }
  const uint64_t offsets_bytes = 16 * (sequences + 1);
  if (size == 48 + offsets_bytes + 8 * sizes) {
    return Refusal(index.name(),
                   " is fairseq's legacy TNTIDX index, whose tokens are stored plus one; "
                   "preprocess the data with --dataset-impl mmap");
  }
  if (size != 56 + offsets_bytes + 8 * (sizes + documents)) return DamagedIndex(index);
  TESSERA_RETURN_IF_ERROR(index.Read(56 + offsets_bytes - 8, 8, &layout.count));
  return layout;
}

absl::StatusOr<TokenLayout> ReadIndex(const std::string& path) {
  TESSERA_ASSIGN_OR_RETURN(const auto index, File::OpenForReading(path));
  if (index->size() < 26) return DamagedIndex(*index);
  TESSERA_ASSIGN_OR_RETURN(std::string header,
                           ReadBytes(*index, 0, std::min(index->size(), kLongestIndexHeader)));
  header.resize(kLongestIndexHeader);  // Each reader checks the size against what it finds.
  if (header.starts_with(kHuffmanMagic)) {
    return Refusal(path,
                   " is fairseq's index of Huffman-coded tokens; preprocess the data with "
                   "--dataset-impl mmap");
  }
  return header.starts_with(kMmapMagic) ? ReadMmapIndex(*index, header)
                                        : ReadLegacyIndex(*index, header);
}

// An index that cannot be read may be Megatron's, so it must not be passed over.
absl::StatusOr<bool> HasIndexMagic(const std::string& path) {
  TESSERA_ASSIGN_OR_RETURN(const auto index, File::OpenForReading(path));
  TESSERA_ASSIGN_OR_RETURN(const std::string start,
                           ReadBytes(*index, 0, std::min<int64_t>(index->size(), 8)));
  return kMmapMagic.starts_with(start) || kLegacyMagic.starts_with(start) ||
         kHuffmanMagic.starts_with(start);
}

}  // namespace

bool IsMegatronIndex(const std::string& path) { return HasIndexMagic(path).value_or(false); }

Match MatchMegatron(const Candidate& file) {
  if (!file.Is(".bin")) return std::nullopt;
  const std::string index = ReplaceExtension(file.path, ".bin", ".idx");
  if (!Exists(index)) return std::nullopt;
  // Other programs keep indexes of their own under this name, beside plain uint16.
  TESSERA_ASSIGN_OR_RETURN(const bool is_megatron, HasIndexMagic(index));
  if (!is_megatron) return std::nullopt;
  absl::StatusOr<TokenLayout> layout = ReadIndex(index);
  if (!layout.ok()) return Unreadable(file, layout.status());
  layout->side_file = index;
  return CheckSize(file, *layout, index);
}

}  // namespace tessera::token_formats
