#include "tessera/runtime/data/token_file.h"

#include <algorithm>

#include "tessera/tensor/status.h"

namespace tessera {

absl::StatusOr<TokenFile> TokenFile::Open(const std::string& path, int64_t vocabulary,
                                          int64_t& checksum_budget) {
  // First, so that any change after the layout is known makes a read fail.
  TESSERA_ASSIGN_OR_RETURN(WatchedFile tokens, WatchedFile::Open(path, checksum_budget));
  TESSERA_ASSIGN_OR_RETURN(const TokenLayout layout, RecognizeTokens(path));
  TESSERA_RETURN_IF_ERROR(tokens.ExpectSize(layout.offset + layout.count * layout.width));
  // Half of a file of uint16 fits the same count, and every byte of it would pass for a token.
  if (layout.width_is_inferred && layout.width == 1 && vocabulary > 256) {
    return Refusal(path, " seems cut short: by ", layout.side_file,
                   " it has one byte a token, which does not match the model's vocabulary of ",
                   vocabulary);
  }
  TokenFile file(layout, vocabulary, std::move(tokens));
  if (!layout.mask_file.empty()) {
    TESSERA_ASSIGN_OR_RETURN(file.mask_, WatchedFile::Open(layout.mask_file, checksum_budget));
    TESSERA_RETURN_IF_ERROR(file.mask_->ExpectSize(layout.count));
  }
  return file;
}

absl::Status TokenFile::Read(int64_t first, std::span<int32_t> values, Kind kind) const {
  const int width = layout_.width;
  TESSERA_ASSIGN_OR_RETURN(const std::string bytes, tokens_.Read(layout_.offset + first * width,
                                                                 std::ssize(values) * width));
  const int unused_bits = 64 - 8 * width;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    uint64_t bits = 0;
    for (int byte = 0; byte < width; ++byte) {
      bits |= uint64_t{static_cast<uint8_t>(bytes[i * width + byte])} << 8 * byte;
    }
    const auto value = layout_.is_signed
                           ? static_cast<int64_t>(bits << unused_bits) >> unused_bits
                           : static_cast<int64_t>(std::min<uint64_t>(bits, INT64_MAX));
    if (kind != Kind::kPositions &&
        (value >= vocabulary_ || (value < 0 && kind == Kind::kTokens))) {
      return BeyondVocabulary(value, first + i);
    }
    values[i] = value < 0 || value > INT32_MAX ? -1 : static_cast<int32_t>(value);
  }
  return absl::OkStatus();
}

absl::Status TokenFile::ApplyLossMask(int64_t first, std::span<int32_t> targets) const {
  if (!mask_) return absl::OkStatus();
  TESSERA_ASSIGN_OR_RETURN(const std::string mask, mask_->Read(first, std::ssize(targets)));
  for (int64_t i = 0; i < std::ssize(targets); ++i) {
    const int value = static_cast<uint8_t>(mask[i]);
    if (value > 1) {
      return Refusal(mask_->path(), " is not a loss mask: it has ", value, " at offset ", first + i,
                     ", where only 0 and 1 may be");
    }
    if (value == 0) targets[i] = -1;
  }
  return absl::OkStatus();
}

absl::Status TokenFile::BeyondVocabulary(int64_t value, int64_t index) const {
  std::string hint = layout_.is_text ? "each byte of a text file is a token"
                                     : "was the file made with this model's tokenizer?";
  if (!layout_.side_file.empty()) {
    absl::StrAppend(&hint, " Or does it not match ", layout_.side_file, ", by which a token has ",
                    layout_.width, " bytes?");
  }
  return Refusal(
      tokens_.path(), ": token ", value, " at offset ", index,
      layout_.is_text ? "" : absl::StrCat(" (byte ", layout_.offset + index * layout_.width, ")"),
      " is beyond the model's vocabulary of ", vocabulary_, "; ", hint);
}

}  // namespace tessera
