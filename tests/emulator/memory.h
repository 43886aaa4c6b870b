// Device memory is mapped twice. The program gets an address at which every access faults, and the
// emulator works on the same pages at a second one, their backing. So host code is caught at any
// time and on any thread, and device work pays nothing for it. Any thread may call these functions.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>

namespace tessera::emulator {

// Fresh memory is full of this byte, which makes a NaN in every floating type and -1 in the others.
inline constexpr int kPoison = 0xff;

// Used in place of a GPU's index for pinned host memory.
inline constexpr int kPinned = -1;
// Likewise, where a reserved address has no memory, or none that is accessible yet.
inline constexpr int kUnmapped = -2;

// Null if the GPU is full.
void* Allocate(int gpu, size_t bytes);
// `address` must be the start of an allocation.
void Free(void* address);

class Reservation;

// Makes its addresses known to the functions below, until it is removed.
void AddReservation(std::shared_ptr<Reservation> reservation);
void RemoveReservation(const Reservation& reservation);
// Null if `address` is in none.
std::shared_ptr<Reservation> FindReservation(const void* address);

struct Place {
  int gpu = kPinned;
  std::byte* backing = nullptr;
  size_t offset = 0;     // From the start of the allocation or reservation.
  size_t remaining = 0;  // To the allocation's end, or to the end of the accessible pieces.
  bool reserved = false;
};

// Nothing for pageable memory. In a reservation, pieces are followed only until `bytes` remain.
std::optional<Place> Locate(const void* address, size_t bytes = 0);

// The backing of a range. Faults, under `name`, unless it is within one allocation or within
// neighbouring pieces of `gpu`'s memory, or within one allocation of pinned memory.
std::byte* Resolve(const void* address, size_t bytes, int gpu, const char* name);

// For a kernel's pointer, which faults when it is used if it does not point into `gpu`'s memory.
void* BackingOrSame(const void* address, int gpu);

// Marks the calling thread as running a kernel. A kernel can still encounter a device address,
// within a struct or a table; that allocation or piece is then opened until the kernel ends.
class KernelAccess {
 public:
  explicit KernelAccess(int gpu);
  KernelAccess(const KernelAccess&) = delete;
  KernelAccess& operator=(const KernelAccess&) = delete;
  ~KernelAccess();
};

}  // namespace tessera::emulator
