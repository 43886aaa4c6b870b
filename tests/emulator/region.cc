#include "tessera/tests/emulator/region.h"

#include <algorithm>
#include <cstring>

#include "tessera/tests/emulator/fault.h"
#include "tessera/tests/emulator/memory.h"

namespace tessera::emulator {

bool RegionsOverlap(const Region& first, const Region& second) {
  // Positions count from the start of `second`.
  const int64_t start =
      reinterpret_cast<intptr_t>(first.data) - reinterpret_cast<intptr_t>(second.data);
  if (first.extent() == 0 || second.extent() == 0) return false;
  if (start >= second.extent() || start + first.extent() <= 0) return false;
  for (int64_t run = 0; run < first.count; ++run) {
    const int64_t begin = start + run * first.pitch;
    // The first run of `second` that ends after `begin`.
    const int64_t other = begin < second.width ? 0 : (begin - second.width) / second.pitch + 1;
    if (other < second.count && other * second.pitch < begin + first.width) return true;
  }
  return false;
}

LibraryWorkspace::LibraryWorkspace(const void* address, size_t bytes, int gpu, const char* name)
    : backing_(Resolve(address, bytes, gpu, name)), bytes_(bytes) {
  if (bytes > 0 && Locate(address)->gpu == kPinned) Fault(name, " is not in device memory");
}

void LibraryWorkspace::Spoil() const {
  const size_t spoiled = std::min<size_t>(bytes_, 4096);
  if (spoiled == 0) return;
  std::memset(backing_, kPoison, spoiled);
  std::memset(backing_ + bytes_ - spoiled, kPoison, spoiled);
}

}  // namespace tessera::emulator
