#include "tessera/tensor/cpu/pages.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tessera/tensor/arithmetic.h"

namespace tessera::cpu {
namespace {

constexpr int64_t kHugePage = 2 * kMiB;

std::byte* MapAligned(int64_t bytes, int protection) {
  // Huge pages need an aligned range, so map one page more and give the ends back.
  void* mapping = mmap(nullptr, bytes + kHugePage, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const auto address = reinterpret_cast<intptr_t>(mapping);
  const int64_t lead = RoundUp(address, kHugePage) - address;
  std::byte* data = static_cast<std::byte*>(mapping) + lead;
  if (lead > 0) munmap(mapping, lead);
  munmap(data + bytes, kHugePage - lead);
  // A segment of one huge page is for small blocks, which mostly leave it nearly empty.
  madvise(data, bytes, bytes > kHugePage ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  return data;
}

}  // namespace

std::byte* MapPages(int64_t bytes) { return MapAligned(bytes, PROT_READ | PROT_WRITE); }

void UnmapPages(std::byte* data, int64_t bytes) { munmap(data, bytes); }

Arena::~Arena() {
  if (data_ != nullptr) UnmapPages(data_, capacity_);
}

bool Arena::IsPossible() {
  rlimit addresses{};
  return getrlimit(RLIMIT_AS, &addresses) == 0 && addresses.rlim_cur == RLIM_INFINITY;
}

std::byte* Arena::Resize(int64_t bytes) {
  if (data_ == nullptr && IsPossible()) {
    capacity_ = RoundUp(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), kHugePage);
    data_ = MapAligned(capacity_, PROT_NONE);
  }
  if (data_ == nullptr || bytes > capacity_) return nullptr;
  if (bytes < bytes_) {
    madvise(data_ + bytes, bytes_ - bytes, MADV_DONTNEED);
    mprotect(data_ + bytes, bytes_ - bytes, PROT_NONE);
  } else if (mprotect(data_ + bytes_, bytes - bytes_, PROT_READ | PROT_WRITE) != 0) {
    return nullptr;
  }
  bytes_ = bytes;
  return data_;
}

}  // namespace tessera::cpu
