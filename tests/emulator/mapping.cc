#include "tessera/tests/emulator/mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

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

void Mapping::SetOpen(bool open) const {
  mprotect(view(), view_bytes_, open ? PROT_READ | PROT_WRITE : PROT_NONE);
}

}  // namespace tessera::emulator
