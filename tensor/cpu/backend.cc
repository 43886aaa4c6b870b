#include "tessera/tensor/cpu/backend.h"

#include <sys/mman.h>

#include "absl/strings/str_cat.h"
#include "tessera/tensor/cpu/worker_queue.h"

namespace tessera::cpu {

std::string CpuBackend::Describe() const {
  return absl::StrCat("the CPU (", threads_, threads_ == 1 ? " thread)" : " threads)");
}

std::byte* CpuBackend::AllocateSegment(int64_t bytes) {
  // Huge pages need an aligned range, so map one page more and give the ends back.
  constexpr int64_t kHugePage = 2 * kMiB;
  void* mapping =
      mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const auto address = reinterpret_cast<intptr_t>(mapping);
  const int64_t lead = RoundUp(address, kHugePage) - address;
  std::byte* data = static_cast<std::byte*>(mapping) + lead;
  if (lead > 0) munmap(mapping, lead);
  munmap(data + bytes, kHugePage - lead);
  madvise(data, bytes, MADV_HUGEPAGE);
  return data;
}

void CpuBackend::FreeSegment(std::byte* data, int64_t bytes) { munmap(data, bytes); }

std::unique_ptr<Queue> CpuBackend::NewQueue(const std::string& name, StreamRole role) {
  return NewWorkerQueue(name, role == StreamRole::kCompute ? threads_ : 1);
}

std::unique_ptr<Backend> CpuBackend::NewHostBackend() {
  return std::make_unique<CpuBackend>(threads_);
}

}  // namespace tessera::cpu
