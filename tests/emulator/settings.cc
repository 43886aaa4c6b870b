#include "tessera/tests/emulator/settings.h"

#include <cstdlib>

#include "absl/strings/numbers.h"
#include "tessera/tensor/arithmetic.h"
#include "tessera/tests/emulator/fault.h"

namespace tessera::emulator {
namespace {

uint64_t NumberFromEnvironment(const char* name, uint64_t fallback) {
  const char* text = std::getenv(name);
  if (text == nullptr) return fallback;
  uint64_t number = 0;
  if (!absl::SimpleAtoi(text, &number)) Fault(name, " must be a whole number, not '", text, "'");
  return number;
}

}  // namespace

const Settings& GetSettings() {
  static const Settings kSettings = {
      .gpus = static_cast<int>(NumberFromEnvironment("TESSERA_EMULATOR_GPUS", 8)),
      .memory_bytes = NumberFromEnvironment("TESSERA_EMULATOR_MEMORY_MIB", 4096) * kMiB,
      .seed = NumberFromEnvironment("TESSERA_EMULATOR_SEED", 0),
  };
  return kSettings;
}

}  // namespace tessera::emulator
