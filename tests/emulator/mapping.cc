#include "tessera/tests/emulator/mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "tessera/tensor/arithmetic.h"
#include "tessera/tests/emulator/fault.h"

namespace tessera::emulator {

Mapping::Mapping(size_t bytes)
    : bytes_(bytes),
      guard_bytes_(RoundUp(64 * kKiB, getpagesize())),
      view_bytes_(RoundUp(bytes, getpagesize())),
      padding_(view_bytes_ - RoundUp(bytes, kAlignment)) {
  const auto check = [bytes](bool done) {
    if (!done) Fault("the host cannot map ", bytes, " bytes: ", std::strerror(errno));
  };
  const int file = memfd_create("emulated GPU", MFD_CLOEXEC);
  check(file >= 0 && ftruncate(file, view_bytes_) == 0);
  void* range = mmap(nullptr, 2 * view_bytes_ + 3 * guard_bytes_, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  check(range != MAP_FAILED);
  begin_ = static_cast<std::byte*>(range);
  check(mmap(view(), view_bytes_, PROT_NONE, MAP_SHARED | MAP_FIXED, file, 0) != MAP_FAILED);
  check(mmap(backing() - padding_, view_bytes_, PROT_READ | PROT_WRITE,
             MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, 0) != MAP_FAILED);
  close(file);
}

Mapping::~Mapping() { munmap(begin_, end() - begin()); }

void Mapping::SetViewOpen(bool open) const {
  mprotect(view(), view_bytes_, open ? PROT_READ | PROT_WRITE : PROT_NONE);
}

void Mapping::SetBackingOpen(bool open) const {
  mprotect(backing() - padding_, view_bytes_, open ? PROT_READ | PROT_WRITE : PROT_NONE);
}

std::unique_ptr<Mapping> SpareMappings::TakeOrMake(size_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto spare = std::ranges::find(spares_, bytes, &Mapping::bytes);
  if (spare == spares_.end()) return std::make_unique<Mapping>(bytes);
  std::unique_ptr<Mapping> mapping = std::move(*spare);
  spares_.erase(spare);
  bytes_ -= bytes;
  mapping->SetBackingOpen(true);
  return mapping;
}

void SpareMappings::Keep(std::unique_ptr<Mapping> mapping) {
  constexpr size_t kMostBytes = 128 * kMiB;
  constexpr size_t kMostSpares = 64;
  const std::lock_guard lock(mutex_);
  mapping->SetBackingOpen(false);
  bytes_ += mapping->bytes();
  spares_.push_back(std::move(mapping));
  for (; bytes_ > kMostBytes || spares_.size() > kMostSpares; spares_.pop_front()) {
    bytes_ -= spares_.front()->bytes();
  }
}

}  // namespace tessera::emulator
