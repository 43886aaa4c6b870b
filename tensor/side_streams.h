#pragma once

#include <cstdint>

namespace tessera::internal {

// How many operations this thread has queued on streams other than a compute stream. Every
// collective is one, so a layer that does not know of collectives can tell that none was issued.
int64_t SideStreamOperations();

}  // namespace tessera::internal
