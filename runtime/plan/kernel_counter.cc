#include "tessera/runtime/plan/kernel_counter.h"

#include <algorithm>
#include <tuple>
#include <vector>

namespace tessera {

void KernelCounter::Reset() {
  device_.work() = {};
  kernels_.clear();
  flops_ = 0;
}

void KernelCounter::OnOperation(const Stream* stream, const char* name,
                                std::span<const Access> accesses) {
  if (stream == nullptr || &stream->device() != &device_) return;
  KernelWork& work = kernels_[name];
  ++work.launches;
  work.flops += device_.work().flops - flops_;
  flops_ = device_.work().flops;
  std::vector<std::tuple<const Storage*, int64_t, int64_t>> operands;
  for (const Access& access : accesses) {
    if (!access.is_workspace) operands.emplace_back(access.storage, access.offset, access.bytes);
  }
  std::ranges::sort(operands);
  operands.erase(std::unique(operands.begin(), operands.end()), operands.end());
  for (const auto& [storage, offset, bytes] : operands) work.bytes += bytes;
}

}  // namespace tessera
