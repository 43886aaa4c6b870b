// The formats whose header is a few numbers at fixed places.

#include "tessera/runtime/data/formats/formats.h"

namespace tessera::token_formats {
namespace {

constexpr int64_t kInt32HeaderBytes = 1024;  // llm.c and LLMQ both start with 256 int32.

// A text may start with the same letters.
bool HasMagicWord(const Candidate& file, std::string_view word) {
  return file.head.starts_with(word) && (file.Is(".bin") || !IsPlainText(file.head));
}

// llm.c's evaluation sets and weights, and the shards of its forks, have other magic numbers.
bool HasOtherLlmcHeader(const Candidate& file) {
  if (!file.Is(".bin") || file.size <= kInt32HeaderBytes) return false;
  const auto is_zero_from = [&](size_t start) {
    return file.head.find_first_not_of('\0', start) >= kInt32HeaderBytes;
  };
  const auto date = Load<int32_t>(file.head, 0);
  if (date >= 2020'01'01 && date <= 2099'12'31 && is_zero_from(128)) return true;
  const int64_t count = Load<uint32_t>(file.head, 8);
  const int64_t bytes = file.size - kInt32HeaderBytes;
  return is_zero_from(12) && (bytes == 2 * count || bytes == 4 * count);
}

}  // namespace

// int32: the magic number, the version, the count.
Match MatchLlmc(const Candidate& file) {
  const int32_t magic = file.size >= 4 ? Load<int32_t>(file.head, 0) : 0;
  if (magic != 20240520 && magic != 20240801) {
    if (!HasOtherLlmcHeader(file)) return std::nullopt;
    return Refusal(file.path, " has an llm.c header with the unknown magic number ", magic,
                   "; tokens have 20240520 or 20240801");
  }
  if (file.size < kInt32HeaderBytes) {
    return Refusal(file.path, " is cut short within its llm.c header");
  }
  const int version = magic == 20240520 ? 1 : 7;
  if (Load<int32_t>(file.head, 4) != version) {
    return Refusal(file.path, " has llm.c's version ", Load<int32_t>(file.head, 4),
                   ", but its magic number goes with version ", version);
  }
  return CheckSize(file,
                   {.offset = kInt32HeaderBytes,
                    .count = Load<uint32_t>(file.head, 8),
                    .width = version == 1 ? 2 : 4},
                   "its llm.c header");
}

// After the magic word, int32: the version, the width, the count, the vocabulary, a flag for masks.
Match MatchLlmq(const Candidate& file) {
  // The writer reserves the header with this line, and fills it in last.
  if (file.Is(".bin") && file.head.starts_with(std::string(kInt32HeaderBytes - 1, '*') + '\n')) {
    return Refusal(file.path, " is an LLMQ file whose BIN.TOK header was never written");
  }
  if (!HasMagicWord(file, "BIN.TOK\n")) return std::nullopt;
  if (file.size < kInt32HeaderBytes) {
    return Refusal(file.path, " is cut short within its LLMQ header");
  }
  const auto version = Load<int32_t>(file.head, 8);
  const auto width = Load<int32_t>(file.head, 12);
  if ((version != 1 && version != 2) || width != 4) {
    return Refusal(file.path, " has LLMQ's version ", version, " and tokens of ", width,
                   " bytes; only versions 1 and 2 with tokens of 4 bytes are known");
  }
  if (Load<int32_t>(file.head, 24) == 1) {
    return Refusal(file.path,
                   " is an LLMQ file with loss masks, which are not supported; make "
                   "conversations with tools/prepare_tokens.py --chat");
  }
  return CheckSize(file,
                   {.offset = kInt32HeaderBytes,
                    .count = Load<int32_t>(file.head, 16),
                    .width = width,
                    .is_signed = true},
                   "its LLMQ header");
}

// After the magic word: a uint64 version, a byte with the dtype code, a uint64 count.
Match MatchLitgpt(const Candidate& file) {
  constexpr int64_t kHeaderBytes = 24;
  if (!HasMagicWord(file, "LITPKDS")) return std::nullopt;
  if (file.size < kHeaderBytes) {
    return Refusal(file.path, " is cut short within its litgpt header");
  }
  if (const auto version = Load<uint64_t>(file.head, 7); version != 1) {
    return Refusal(file.path, " has litgpt's version ", version, "; only version 1 is known");
  }
  TESSERA_ASSIGN_OR_RETURN(
      TokenLayout layout,
      LayoutOfDtypeCode(Load<uint8_t>(file.head, 15), "the litgpt header of " + file.path));
  layout.offset = kHeaderBytes;
  layout.count = Load<int64_t>(file.head, 16);
  return CheckSize(file, layout, "its litgpt header");
}

}  // namespace tessera::token_formats
