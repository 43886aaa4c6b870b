#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace tessera {

// An InvalidArgument status, for bad input: a file, a flag or a configuration.
template <typename... Parts>
absl::Status Refusal(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

}  // namespace tessera

#define TESSERA_RETURN_IF_ERROR(expression)                                 \
  do {                                                                      \
    if (absl::Status failure = (expression); !failure.ok()) return failure; \
  } while (false)

#define TESSERA_JOIN_TOKENS(a, b) a##b
#define TESSERA_JOIN(a, b) TESSERA_JOIN_TOKENS(a, b)

#define TESSERA_ASSIGN_OR_RETURN(target, ...)                                                 \
  auto TESSERA_JOIN(result_, __LINE__) = (__VA_ARGS__);                                       \
  if (!TESSERA_JOIN(result_, __LINE__).ok()) return TESSERA_JOIN(result_, __LINE__).status(); \
  target = *std::move(TESSERA_JOIN(result_, __LINE__))
