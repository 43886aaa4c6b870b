#include "tessera/tensor/kernels/copy.h"

#include <algorithm>

#include "tessera/tensor/parallel.h"

namespace tessera::kernels {
namespace {

template <typename T>
void FillAs(const Fill& fill, const KernelContext& context) {
  cpu::ParallelFor(context, fill.out.elements(), cpu::kGrainElements,
                   [&](int64_t begin, int64_t end, int /*thread*/) {
                     std::fill(fill.out.data<T>() + begin, fill.out.data<T>() + end,
                               static_cast<T>(fill.value));
                   });
}

void CopyBytes(const KernelContext& context, const void* source, void* destination, int64_t bytes) {
  cpu::ParallelFor(context, bytes, 256 * kKiB, [&](int64_t begin, int64_t end, int /*thread*/) {
    std::copy_n(static_cast<const std::byte*>(source) + begin, end - begin,
                static_cast<std::byte*>(destination) + begin);
  });
}

}  // namespace

void Fill::RunOnCpu(const KernelContext& context) const {
  switch (out.dtype()) {
    case kFloat32: return FillAs<float>(*this, context);
    case kBFloat16: return FillAs<BFloat16>(*this, context);
    case kInt32: return FillAs<int32_t>(*this, context);
    case kInt64: return FillAs<int64_t>(*this, context);
    case kUInt8: return FillAs<uint8_t>(*this, context);
  }
}

void Copy::RunOnCpu(const KernelContext& context) const {
  CopyBytes(context, source.data(), destination.data(), source.bytes());
}

void CopyColumns::RunOnCpu(const KernelContext& context) const {
  const int64_t size = SizeOf(source.dtype());
  cpu::ParallelFor(context, source.rows(), cpu::GrainOfRows(columns),
                   [&](int64_t begin, int64_t end, int) {
                     for (int64_t row = begin; row < end; ++row) {
                       const int64_t from = row * source.columns() + source_column;
                       const int64_t to = row * destination.columns() + destination_column;
                       std::copy_n(source.data<std::byte>() + from * size, columns * size,
                                   destination.data<std::byte>() + to * size);
                     }
                   });
}

void StoreIntegers::RunOnCpu(const KernelContext& /*context*/) const {
  std::ranges::copy(values, out.data<int64_t>());
}

void Upload::RunOnCpu(const KernelContext& context) const {
  CopyBytes(context, source, destination.data(), destination.bytes());
}

void Download::RunOnCpu(const KernelContext& context) const {
  CopyBytes(context, source.data(), destination, source.bytes());
}

}  // namespace tessera::kernels
