#include "tessera/tests/emulator/physical_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <deque>
#include <mutex>

#include "tessera/tensor/arithmetic.h"
#include "tessera/tests/emulator/capacity.h"
#include "tessera/tests/emulator/fault.h"
#include "tessera/tests/emulator/memory.h"

namespace tessera::emulator {
namespace {

// One sparse file holds all physical memory, as a file for each would use up the descriptors.
// Extents that were given back are kept for reuse: new pages cost far more than poisoning old ones.
class PageFile {
 public:
  // Never destroyed, because a static object may release memory.
  static PageFile& Get() {
    static auto* const kFile = new PageFile;
    return *kFile;
  }

  int descriptor() const { return descriptor_; }

  // Returns the extent's offset.
  size_t Take(size_t bytes) {
    const std::lock_guard lock(mutex_);
    if (const auto spare = std::ranges::find(spares_, bytes, &Extent::bytes);
        spare != spares_.end()) {
      const size_t offset = spare->offset;
      spares_.erase(spare);
      spare_bytes_ -= bytes;
      return offset;
    }
    size_ += bytes;
    if (ftruncate(descriptor_, size_) != 0) {
      Fault("the host cannot provide ", bytes, " bytes: ", std::strerror(errno));
    }
    return size_ - bytes;
  }

  void GiveBack(size_t offset, size_t bytes) {
    constexpr size_t kMostSpareBytes = 128 * kMiB;
    const std::lock_guard lock(mutex_);
    spares_.push_back({offset, bytes});
    for (spare_bytes_ += bytes; spare_bytes_ > kMostSpareBytes; spares_.pop_front()) {
      const Extent& oldest = spares_.front();
      fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, oldest.offset,
                oldest.bytes);
      spare_bytes_ -= oldest.bytes;
    }
  }

 private:
  struct Extent {
    size_t offset;
    size_t bytes;
  };

  const int descriptor_ = memfd_create("emulated GPU", MFD_CLOEXEC);
  std::mutex mutex_;
  size_t size_ = 0;
  std::deque<Extent> spares_;  // The oldest first.
  size_t spare_bytes_ = 0;
};

}  // namespace

std::shared_ptr<PhysicalMemory> PhysicalMemory::Create(int gpu, size_t bytes) {
  if (!TakeCapacity(gpu, bytes)) return nullptr;
  return std::shared_ptr<PhysicalMemory>(new PhysicalMemory(gpu, bytes));
}

PhysicalMemory::~PhysicalMemory() {
  if (has_pages_) PageFile::Get().GiveBack(file_offset_, bytes_);
  ReturnCapacity(gpu_, bytes_);
}

void PhysicalMemory::MapAt(std::byte* view, std::byte* backing) {
  PageFile& file = PageFile::Get();
  if (!has_pages_) file_offset_ = file.Take(bytes_);
  const auto map = [&](std::byte* at, int protection, int flags) {
    if (mmap(at, bytes_, protection, MAP_SHARED | MAP_FIXED | flags, file.descriptor(),
             file_offset_) == MAP_FAILED) {
      Fault("the host cannot map ", bytes_, " bytes: ", std::strerror(errno));
    }
  };
  map(view, PROT_NONE, 0);
  map(backing, PROT_READ | PROT_WRITE, MAP_POPULATE);
  if (!has_pages_) std::memset(backing, kPoison, bytes_);
  has_pages_ = true;
}

}  // namespace tessera::emulator
