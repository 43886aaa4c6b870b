#include "tessera/runtime/data/token_layout.h"

#include <algorithm>

#include "tessera/runtime/data/formats/formats.h"
#include "tessera/tensor/arithmetic.h"

namespace tessera {
namespace {

using token_formats::Candidate;
using token_formats::Match;

Match MatchHeader(const Candidate& file) {
  for (const auto match : {token_formats::MatchNumpy, token_formats::MatchLlmc,
                           token_formats::MatchLlmq, token_formats::MatchLitgpt}) {
    if (Match layout = match(file)) return layout;
  }
  return std::nullopt;
}

Match MatchSideFiles(const Candidate& file) {
  for (const auto match :
       {token_formats::MatchMegatron, token_formats::MatchDatatrove, token_formats::MatchDolma}) {
    if (Match layout = match(file)) return layout;
  }
  return std::nullopt;
}

// A header that fits the file's size outranks side files, which may be left over from other data.
// Side files that fit outrank a mere magic number, which the first tokens may spell by chance.
absl::StatusOr<TokenLayout> Identify(const Candidate& file) {
  const Match by_header = MatchHeader(file);
  if (by_header && by_header->ok()) return *by_header;
  const Match by_side_files = MatchSideFiles(file);
  if (by_side_files && by_side_files->ok()) return *by_side_files;
  if (by_header) return *by_header;
  TESSERA_RETURN_IF_ERROR(token_formats::RefuseForeignFormats(file));
  if (by_side_files) return *by_side_files;
  return file.Is(".bin") ? token_formats::AsBareUint16(file) : token_formats::AsText(file);
}

}  // namespace

absl::StatusOr<TokenLayout> RecognizeTokens(const std::string& path) {
  TESSERA_ASSIGN_OR_RETURN(const auto file, File::OpenForReading(path));
  if (file->size() == 0) return Refusal(path, " is empty");
  TESSERA_ASSIGN_OR_RETURN(const std::string head,
                           token_formats::ReadBytes(*file, 0, std::min(file->size(), 4 * kKiB)));
  TESSERA_ASSIGN_OR_RETURN(TokenLayout layout, Identify({*file, path, file->size(), head}));
  if (layout.count == 0) return Refusal(path, " is empty: it has a header and no tokens");
  if (!layout.side_file.empty()) {
    TESSERA_ASSIGN_OR_RETURN(layout.mask_file, token_formats::FindLossMask(path, layout.count));
  }
  return layout;
}

}  // namespace tessera
