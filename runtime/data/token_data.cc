#include "tessera/runtime/data/token_data.h"

#include "tessera/runtime/data/token_paths.h"
#include "tessera/runtime/data/token_source.h"
#include "tessera/tensor/status.h"

namespace tessera {
namespace {

// Of all files together; see `WatchedFile`.
constexpr int64_t kBytesChecksummedAtStart = 64 * kMiB;

absl::Status CheckTokenOptions(const TokenOptions& options) {
  if (!options.document_end) return absl::OkStatus();
  if (!options.marks_documents) return Refusal("`document_end` needs `marks_documents`");
  if (*options.document_end >= 0 && *options.document_end < options.vocabulary) {
    return absl::OkStatus();
  }
  return Refusal("--document-end ", *options.document_end, " is beyond the model's vocabulary of ",
                 options.vocabulary);
}

}  // namespace

absl::StatusOr<std::shared_ptr<DataSource>> OpenTokens(const std::vector<std::string>& paths,
                                                       const TokenOptions& options) {
  if (paths.empty() || options.length < 1) return Refusal("tokens need a file and a length");
  TESSERA_RETURN_IF_ERROR(CheckTokenOptions(options));
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> resolved, ResolveTokenPaths(paths));
  std::vector<TokenFile> files;
  const auto has_rows = [](const TokenFile& file) { return file.layout().conversation_length > 0; };
  int64_t checksum_budget = kBytesChecksummedAtStart;
  for (const std::string& path : resolved) {
    TESSERA_ASSIGN_OR_RETURN(TokenFile file,
                             TokenFile::Open(path, options.vocabulary, checksum_budget));
    if (file.layout().is_packed && !options.marks_documents) {
      return Refusal(path, " has packed conversations, which this program would let attend to ",
                     "each other; prepare it without --pack, or set TokenOptions::marks_documents");
    }
    files.push_back(std::move(file));
    if (has_rows(files.back()) != has_rows(files.front())) {
      return Refusal("only one of ", resolved.front(), " and ", path,
                     " has conversations; a run cannot mix them with other data, except in "
                     "--data with --data-weights");
    }
  }
  const auto open = has_rows(files.front()) ? OpenConversations : OpenTokenStream;
  return open(std::move(files), options);
}

}  // namespace tessera
