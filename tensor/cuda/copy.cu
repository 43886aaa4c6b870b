#include "tessera/tensor/cuda/sweep.cuh"
#include "tessera/tensor/kernels/copy.h"

namespace tessera::cuda {
namespace {

template <typename T>
__global__ void FillKernel(Sweep<kLanes<T>> sweep, T value, T* out) {
  sweep.ForEach([&]<int N>(At<N> at) {
    Packed<T, N> packed;
    for (T& element : packed.elements) element = value;
    packed.StoreAt(out + at.index);
  });
}

template <typename T>
void FillWith(const KernelContext& context, const Out& out, T value) {
  LaunchSweep(context, FillKernel<T>, {out.elements(), AreAligned(out.data())}, value,
              out.data<T>());
}

struct Integers {
  static constexpr int64_t kCapacity = 480;  // Kernel parameters are limited to 4 KiB.
  std::array<int64_t, kCapacity> values;
};

__global__ void StoreIntegersKernel(const __grid_constant__ Integers integers, int64_t count,
                                    int64_t* out) {
  Team::OfBlock().ForEach(count, [&](int64_t i) { out[i] = integers.values[i]; });
}

// Copies any dtype as fixed-size words. The strides and the sweep are in words.
template <typename Word>
__global__ void CopyColumnsKernel(RowSweep<1> sweep, const Word* source, int64_t source_stride,
                                  Word* destination, int64_t destination_stride) {
  sweep.ForEach([&](int64_t row, At<1> at) {
    destination[row * destination_stride + at.index] = source[row * source_stride + at.index];
  });
}

// Returns false, having done nothing, unless every row is made of whole, aligned words.
template <typename Word>
bool CopyColumnsAs(const KernelContext& context, const kernels::CopyColumns& k) {
  const int64_t size = SizeOf(k.source.dtype());
  const std::byte* source = k.source.data<std::byte>() + k.source_column * size;
  std::byte* destination = k.destination.data<std::byte>() + k.destination_column * size;
  const uintptr_t bits = reinterpret_cast<uintptr_t>(source) |
                         reinterpret_cast<uintptr_t>(destination) |
                         (k.columns | k.source.columns() | k.destination.columns()) * size;
  if (bits % sizeof(Word) != 0) return false;
  const auto words = [&](int64_t elements) -> int64_t { return elements * size / sizeof(Word); };
  LaunchSweep(context, CopyColumnsKernel<Word>, {k.source.rows(), words(k.columns), true},
              reinterpret_cast<const Word*>(source), words(k.source.columns()),
              reinterpret_cast<Word*>(destination), words(k.destination.columns()));
  return true;
}

void CopyBytes(const KernelContext& context, const void* source, void* destination, int64_t bytes) {
  if (bytes == 0) return;
  Check(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, StreamOf(context)),
        "queue a copy");
}

}  // namespace
}  // namespace tessera::cuda

namespace tessera::kernels {

void Fill::RunOnCuda(const KernelContext& context) const {
  switch (out.dtype()) {
    case kFloat32: return cuda::FillWith(context, out, value);
    case kBFloat16: return cuda::FillWith(context, out, BFloat16(value).bits);
    case kInt32: return cuda::FillWith(context, out, static_cast<int32_t>(value));
    case kInt64: return cuda::FillWith(context, out, static_cast<int64_t>(value));
    case kUInt8: return cuda::FillWith(context, out, static_cast<uint8_t>(value));
  }
}

void Copy::RunOnCuda(const KernelContext& context) const {
  cuda::CopyBytes(context, source.data(), destination.data(), source.bytes());
}

void CopyColumns::RunOnCuda(const KernelContext& context) const {
  if (cuda::CopyColumnsAs<uint4>(context, *this)) return;
  if (!cuda::CopyColumnsAs<uint16_t>(context, *this)) cuda::CopyColumnsAs<uint8_t>(context, *this);
}

void StoreIntegers::RunOnCuda(const KernelContext& context) const {
  for (int64_t first = 0; first < std::ssize(values); first += cuda::Integers::kCapacity) {
    const int64_t count = std::min(std::ssize(values) - first, cuda::Integers::kCapacity);
    cuda::Integers integers{};
    std::copy_n(values.begin() + first, count, integers.values.begin());
    cuda::LaunchKernel(context, cuda::StoreIntegersKernel,
                       {.blocks = 1, .threads = cuda::kWarpThreads}, integers, count,
                       out.data<int64_t>() + first);
  }
}

void Upload::RunOnCuda(const KernelContext& context) const {
  cuda::CopyBytes(context, source, destination.data(), destination.bytes());
}

void Download::RunOnCuda(const KernelContext& context) const {
  cuda::CopyBytes(context, source.data(), destination, source.bytes());
}

}  // namespace tessera::kernels
