#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tessera/runtime/data/data_source.h"

namespace tessera {

struct TokenOptions {
  int64_t length = 0;  // Of a sample.
  int64_t vocabulary = 0;
};

// Samples for a language model from text, token files or conversations; see docs/data.md. Each has
// int32 "tokens", and the "targets" one further on, which are negative where they do not count.
// Nothing is read before it is needed.
absl::StatusOr<std::shared_ptr<DataSource>> OpenTokens(const std::vector<std::string>& paths,
                                                       const TokenOptions& options);

}  // namespace tessera
