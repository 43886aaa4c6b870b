#pragma once

#include "tessera/runtime/checkpoint/manifest.h"

namespace tessera {

// Fails unless each tensor's pieces are in the order of their first rows, and hold each of its
// elements once. The message names a place where they do not.
absl::Status CheckCoverage(const Manifest& manifest);

}  // namespace tessera
