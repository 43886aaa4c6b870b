#pragma once

#include <cstdint>

#include "tessera/tests/emulator/emulator.h"

namespace tessera::emulator {

void Count(int64_t CallCounts::* counter);

}  // namespace tessera::emulator
