#include "tessera/tests/emulator/reservation.h"

#include <sys/mman.h>

#include <cerrno>
#include <cstring>
#include <iterator>
#include <utility>

#include "tessera/tests/emulator/fault.h"

namespace tessera::emulator {
namespace {

constexpr int kAddressesOnly = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

}  // namespace

std::shared_ptr<Reservation> Reservation::Create(size_t bytes, size_t alignment) {
  constexpr size_t kAddressSpace = size_t{1} << 48;
  if (bytes > kAddressSpace || alignment > kAddressSpace) return nullptr;
  const size_t total = 2 * bytes + 3 * kGranule + alignment;
  void* range = mmap(nullptr, total, PROT_NONE, kAddressesOnly, -1, 0);
  if (range == MAP_FAILED) return nullptr;
  auto* begin = static_cast<std::byte*>(range);
  const auto number = reinterpret_cast<uintptr_t>(range);
  std::byte* view = begin + (RoundUp(number + kGranule, alignment) - number);
  return std::shared_ptr<Reservation>(new Reservation(begin, begin + total, view, bytes));
}

Reservation::~Reservation() { munmap(begin_, end_ - begin_); }

bool Reservation::HasPieces() const {
  const std::lock_guard lock(mutex_);
  return !pieces_.empty();
}

bool Reservation::Map(size_t offset, std::shared_ptr<PhysicalMemory> memory) {
  const std::lock_guard lock(mutex_);
  if (PieceAt(offset) != pieces_.end() ||
      pieces_.lower_bound(offset) != pieces_.lower_bound(offset + memory->bytes())) {
    return false;
  }
  pieces_[offset] = {.memory = std::move(memory)};
  return true;
}

bool Reservation::GrantAccess(size_t offset, size_t bytes, int gpu) {
  const std::lock_guard lock(mutex_);
  if (!IsWholePieces(offset, bytes)) return false;
  for (size_t at = offset; at < offset + bytes; at += pieces_[at].memory->bytes()) {
    Piece& piece = pieces_[at];
    if (piece.memory->gpu() != gpu) Fault("access to another GPU's memory is not emulated");
    if (!std::exchange(piece.accessible, true)) piece.memory->MapAt(view_ + at, backing() + at);
  }
  return true;
}

bool Reservation::Unmap(size_t offset, size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (!IsWholePieces(offset, bytes)) return false;
  for (std::byte* start : {view_, backing()}) {
    if (mmap(start + offset, bytes, PROT_NONE, kAddressesOnly | MAP_FIXED, -1, 0) == MAP_FAILED) {
      Fault("the host cannot unmap ", bytes, " bytes: ", std::strerror(errno));
    }
  }
  pieces_.erase(pieces_.find(offset), pieces_.lower_bound(offset + bytes));
  return true;
}

std::optional<Place> Reservation::Locate(const void* address, size_t bytes) const {
  const size_t offset = static_cast<const std::byte*>(address) - view_;
  if (offset > bytes_) return std::nullopt;
  Place place = {
      .gpu = kUnmapped, .backing = backing() + offset, .offset = offset, .reserved = true};
  const std::lock_guard lock(mutex_);
  auto piece = PieceAt(offset);
  if (piece == pieces_.end() || !piece->second.accessible) return place;
  place.gpu = piece->second.memory->gpu();
  do {
    place.remaining = piece->first + piece->second.memory->bytes() - offset;
    ++piece;
  } while (place.remaining < bytes && piece != pieces_.end() &&
           piece->first == offset + place.remaining && piece->second.accessible &&
           piece->second.memory->gpu() == place.gpu);
  return place;
}

void Reservation::OpenForKernel(const std::byte* at, std::optional<int> kernel_gpu) {
  const bool in_backing = at >= backing();
  const size_t offset = at - (in_backing ? backing() : view_);
  const char* culprit = in_backing ? "queued work" : "host code";
  if (kernel_gpu) culprit = "a kernel";
  if (offset >= bytes_) Fault(culprit, " went outside a reservation of ", bytes_, " bytes");

  const std::lock_guard lock(mutex_);
  const auto found = PieceAt(offset);
  // The backing is open wherever there is access, so it has been granted since the fault.
  if (found == pieces_.end() || !found->second.accessible || in_backing) {
    Fault(culprit, " touched byte ", offset, " of a reservation, which is ",
          found == pieces_.end() ? "not mapped" : "not accessible before cuMemSetAccess");
  }
  Piece& piece = pieces_[found->first];
  const int gpu = piece.memory->gpu();
  if (!kernel_gpu) {
    Fault("host code touched device memory, at byte ", offset, " of a reservation on GPU ", gpu);
  }
  if (gpu != *kernel_gpu)
    Fault("a kernel on GPU ", *kernel_gpu, " touched the memory of GPU ", gpu);
  mprotect(view_ + found->first, piece.memory->bytes(), PROT_READ | PROT_WRITE);
  piece.opened_by_kernel = opened_by_kernel_ = true;
}

void Reservation::CloseAfterKernel() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(opened_by_kernel_, false)) return;
  for (auto& [offset, piece] : pieces_) {
    if (std::exchange(piece.opened_by_kernel, false)) {
      mprotect(view_ + offset, piece.memory->bytes(), PROT_NONE);
    }
  }
}

Reservation::Pieces::const_iterator Reservation::PieceAt(size_t offset) const {
  const auto next = pieces_.upper_bound(offset);
  if (next == pieces_.begin()) return pieces_.end();
  const auto piece = std::prev(next);
  return offset < piece->first + piece->second.memory->bytes() ? piece : pieces_.end();
}

bool Reservation::IsWholePieces(size_t offset, size_t bytes) const {
  size_t covered = 0;
  for (auto piece = pieces_.find(offset);
       covered < bytes && piece != pieces_.end() && piece->first == offset + covered; ++piece) {
    covered += piece->second.memory->bytes();
  }
  return bytes > 0 && covered == bytes;
}

}  // namespace tessera::emulator
