#include "tessera/tests/emulator/capacity.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "tessera/tests/emulator/settings.h"

namespace tessera::emulator {
namespace {

// Never destroyed, because a static object may free memory.
std::atomic<size_t>& AllocatedBytes(int gpu) {
  static auto* const kBytes = new std::vector<std::atomic<size_t>>(std::max(1, GetSettings().gpus));
  return (*kBytes)[gpu];
}

size_t AllocatableBytes() {
  const Settings& settings = GetSettings();
  return settings.memory_bytes -
         std::min(settings.memory_bytes, settings.context_bytes + settings.others_bytes);
}

}  // namespace

bool TakeCapacity(int gpu, size_t bytes) {
  size_t allocated = AllocatedBytes(gpu);
  do {
    if (bytes > AllocatableBytes() - allocated) return false;
  } while (!AllocatedBytes(gpu).compare_exchange_weak(allocated, allocated + bytes));
  return true;
}

void ReturnCapacity(int gpu, size_t bytes) { AllocatedBytes(gpu) -= bytes; }

size_t ProcessBytes(int gpu) { return GetSettings().context_bytes + AllocatedBytes(gpu); }

size_t FreeBytes(int gpu) { return AllocatableBytes() - AllocatedBytes(gpu); }

}  // namespace tessera::emulator
