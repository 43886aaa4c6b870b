#pragma once

#include <memory>

#include "tessera/tensor/backend.h"

namespace tessera {

// A backend that runs nothing and has no memory. All else happens as on a real device with these
// traits, so the pool above it makes the same decisions.
std::unique_ptr<Backend> NewDryBackend(DeviceKind kind, int threads);

}  // namespace tessera
