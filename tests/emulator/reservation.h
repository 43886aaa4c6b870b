#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "tessera/tensor/arithmetic.h"
#include "tessera/tests/emulator/memory.h"
#include "tessera/tests/emulator/physical_memory.h"

namespace tessera::emulator {

inline constexpr size_t kGranule = 2 * kMiB;

// Owns a range of reserved addresses, and the pieces of physical memory that are mapped into it:
// [guard] [the program's view] [guard] [the backing] [guard]. A piece is at the same offset in
// both, so work can span neighbours. Any thread may call it.
class Reservation {
 public:
  // Null if the host has no such range. Both numbers are multiples of the granule.
  static std::shared_ptr<Reservation> Create(size_t bytes, size_t alignment);
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation();

  size_t bytes() const { return bytes_; }
  std::byte* address() const { return view_; }

  // The whole range, guards included.
  const std::byte* begin() const { return begin_; }
  const std::byte* end() const { return end_; }

  bool HasPieces() const;
  // False if a piece is in the way.
  bool Map(size_t offset, std::shared_ptr<PhysicalMemory> memory);
  // Both are false, and do nothing, unless the range is whole pieces with no gap between them.
  bool GrantAccess(size_t offset, size_t bytes, int gpu);
  bool Unmap(size_t offset, size_t bytes);

  // As the function of this name in memory.h.
  std::optional<Place> Locate(const void* address, size_t bytes) const;

  // Handles a segmentation fault at `at`: opens the piece there if a kernel on its GPU made the
  // access, and ends the process otherwise.
  void OpenForKernel(const std::byte* at, std::optional<int> kernel_gpu);
  void CloseAfterKernel();

 private:
  struct Piece {
    std::shared_ptr<PhysicalMemory> memory;
    bool accessible = false;
    bool opened_by_kernel = false;
  };
  using Pieces = std::map<size_t, Piece>;  // By their offsets.

  Reservation(std::byte* begin, std::byte* end, std::byte* view, size_t bytes)
      : begin_(begin), end_(end), view_(view), bytes_(bytes) {}

  std::byte* backing() const { return view_ + bytes_ + kGranule; }
  Pieces::const_iterator PieceAt(size_t offset) const;
  bool IsWholePieces(size_t offset, size_t bytes) const;

  std::byte* begin_;
  std::byte* end_;
  std::byte* view_;
  size_t bytes_;
  mutable std::mutex mutex_;
  Pieces pieces_;
  bool opened_by_kernel_ = false;  // Any of the pieces.
};

}  // namespace tessera::emulator
