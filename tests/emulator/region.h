// Strided operands of library calls, and the workspaces that come with them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tessera::emulator {

// `count` runs of `width` bytes, which start `pitch` bytes apart. The pitch is at least the width.
struct Region {
  static Region Dense(const void* data, int64_t bytes) { return {data, bytes, 1, bytes}; }

  // From the first byte to the last.
  int64_t extent() const { return width == 0 || count == 0 ? 0 : (count - 1) * pitch + width; }

  const void* data = nullptr;
  int64_t width = 0;
  int64_t count = 0;
  int64_t pitch = 0;
};

// Whether they share a byte. Different columns of one tensor do not.
bool RegionsOverlap(const Region& first, const Region& second);

inline bool IsAlignedTo(const void* address, size_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

// Scratch memory that a library may write anywhere in.
class LibraryWorkspace {
 public:
  static constexpr size_t kAlignedTo = 256;

  // Faults, under `name`, unless it is all in the device memory of `gpu`.
  LibraryWorkspace(const void* address, size_t bytes, int gpu, const char* name);

  // Poisons the start and the end, which shows who else relies on it. For the device's thread.
  void Spoil() const;

 private:
  std::byte* backing_;
  size_t bytes_;
};

}  // namespace tessera::emulator
