#pragma once

#include <cstddef>
#include <memory>

namespace tessera::emulator {

// What `cuMemCreate` makes: a share of a GPU's capacity, with no address. It costs the host nothing
// until it is first mapped. One thread at a time may use it.
class PhysicalMemory {
 public:
  // Null if the GPU is full.
  static std::shared_ptr<PhysicalMemory> Create(int gpu, size_t bytes);
  PhysicalMemory(const PhysicalMemory&) = delete;
  PhysicalMemory& operator=(const PhysicalMemory&) = delete;
  ~PhysicalMemory();

  int gpu() const { return gpu_; }
  size_t bytes() const { return bytes_; }

  // Puts the pages at `view`, closed, and at `backing`, open. The first call poisons them.
  void MapAt(std::byte* view, std::byte* backing);

 private:
  PhysicalMemory(int gpu, size_t bytes) : gpu_(gpu), bytes_(bytes) {}

  int gpu_;
  size_t bytes_;
  bool has_pages_ = false;
  size_t file_offset_ = 0;
};

}  // namespace tessera::emulator
