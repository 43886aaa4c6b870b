#pragma once

#include <memory>

#include "tessera/tensor/backend.h"

namespace tessera {

// The backend for dry runs: it executes nothing and allocates no memory. Everything else happens as
// on a real device with these traits, so the caching allocator makes the same decisions.
std::unique_ptr<Backend> NewDryBackend(DeviceKind kind, int threads);

}  // namespace tessera
