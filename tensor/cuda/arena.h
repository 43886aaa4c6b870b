#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tessera::cuda {

// A virtual address range as large as a GPU's memory, of which only a prefix is mapped. That GPU
// must be current, and no queued work may use memory that is being unmapped.
class Arena {
 public:
  explicit Arena(int gpu);
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  // `bytes` comes from `RoundToPieces`. Returns the start, or null with nothing changed if the GPU
  // is full or does not support virtual memory management.
  std::byte* Resize(int64_t bytes);

 private:
  bool Reserve();
  bool MapPiece();
  void ShrinkTo(int64_t bytes);
  int64_t size() const { return ends_.back(); }

  CUmemAllocationProp properties_{};
  CUdeviceptr start_ = 0;
  int64_t capacity_ = 0;
  std::vector<int64_t> ends_ = {0};  // End offsets of the mapped pieces.
};

}  // namespace tessera::cuda
