#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tessera/runtime/data/data_source.h"

namespace tessera {

struct TokenOptions {
  int64_t length = 0;  // Of a sample.
  int64_t vocabulary = 0;
  // Samples also have int32 "positions", which restart with each document, and "documents", for
  // `ops::AttentionOptions`. The built-in models use both. Without it, packed files are refused.
  bool marks_documents = false;
  std::optional<int64_t> document_end;  // In a stream, the last token of each document.
};

// Samples for a language model from text, token files or conversations; see docs/token-files.md.
// Each has int32 "tokens", and the "targets" one further on, which are negative where they do not
// count. Samples are read when they are needed, and a read fails if their file has changed since
// this call.
absl::StatusOr<std::shared_ptr<DataSource>> OpenTokens(const std::vector<std::string>& paths,
                                                       const TokenOptions& options);

}  // namespace tessera
