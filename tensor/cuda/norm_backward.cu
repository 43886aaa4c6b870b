// Blocks stride over the rows, and each thread handles one vector of a row. The next row is
// prefetched while this one is reduced, so that barriers do not stall memory traffic.
#include "tessera/tensor/cuda/block_reduce.cuh"
#include "tessera/tensor/cuda/sum_rows.cuh"
#include "tessera/tensor/kernels/norm.h"

namespace tessera::cuda {
namespace {

template <typename T>
struct NormBackwardArguments {
  const T *x, *weight, *y_gradient, *carried_gradient;
  const float* statistics;
  T* x_gradient;
  float *weight_partials, *bias_partials;  // [blocks, width]; the second may be null.
  int64_t rows, width;
  float weight_offset;
  bool centered;
};

// One vector of a row, in its storage dtype.
template <typename T, int N>
struct RowPart {
  RowPart() = default;
  __device__ RowPart(const NormBackwardArguments<T>& k, int64_t row, At<N> at)
      : x(at.Fetch(k.x + row * k.width)),
        incoming(at.Fetch(k.y_gradient + row * k.width)),
        mean(k.statistics[2 * row]),
        rstd(k.statistics[2 * row + 1]) {}

  __device__ Vector<N> Normalized() const { return (x.Widen() - mean) * rstd; }

  Stored<T, N> x{}, incoming{};
  float mean = 0, rstd = 0;
};

// Calls `body(at)` for this thread's other vectors, in a row that is wider than the block. They are
// read twice, and their partial sums stay in memory.
template <bool kWide, int N, typename Body>
__device__ void ForOthers(int64_t width, Body body) {
  if constexpr (kWide) {
    for (int64_t i = blockDim.x + threadIdx.x; i * N < width; i += blockDim.x) body(At<N>{i * N});
  }
}

template <typename T, int N, bool kWide>
__global__ void __launch_bounds__(NormBackwardLayout::kMostThreads / (kWide ? 2 : 1), 1)
    NormBackwardKernel(NormBackwardArguments<T> k) {
  using Part = RowPart<T, N>;
  const auto store_partials = [&](At<N> at, const Vector<N>& weight, const Vector<N>& bias) {
    at.Store(weight, k.weight_partials + blockIdx.x * k.width);
    if (k.bias_partials != nullptr) at.Store(bias, k.bias_partials + blockIdx.x * k.width);
  };
  ForOthers<kWide, N>(k.width, [&](At<N> at) { store_partials(at, 0, 0); });

  const At<N> own_at{threadIdx.x * N};
  const bool has_part = own_at.index < k.width;
  Vector<N> weight_sum;
  Vector<N> bias_sum;
  // A warp's loads return in order, so one within the loop would wait for the next row.
  const Stored<T, N> own_weight = has_part ? own_at.Fetch(k.weight) : Stored<T, N>{};
  Part next = has_part ? Part(k, blockIdx.x, own_at) : Part();
  PairSummer summer;
  for (int64_t row = blockIdx.x; row < k.rows; row += gridDim.x) {
    const Part own = next;
    const auto fetch_carried = [&](At<N> at) {
      return k.carried_gradient != nullptr ? at.Fetch(k.carried_gradient + row * k.width)
                                           : Stored<T, N>{};
    };
    const Stored<T, N> carried = has_part ? fetch_carried(own_at) : Stored<T, N>{};
    if (has_part && row + gridDim.x < k.rows) next = Part(k, row + gridDim.x, own_at);

    float2 sums{};  // Of the weighted gradient, and of its product with the normalized input.
    const auto add = [&](const Part& part, const Stored<T, N>& gain, Vector<N>& weight,
                         Vector<N>& bias) {
      const Vector<N> incoming = part.incoming.Widen();
      const Vector<N> weighted = incoming * (gain.Widen() + k.weight_offset);
      sums.x += weighted.Sum();
      sums.y += (weighted * part.Normalized()).Sum();
      weight += incoming * part.Normalized();
      bias += incoming;
    };
    if (has_part) add(own, own_weight, weight_sum, bias_sum);
    ForOthers<kWide, N>(k.width, [&](At<N> at) {
      Vector<N> weight = at.Load(k.weight_partials + blockIdx.x * k.width);
      Vector<N> bias;
      if (k.bias_partials != nullptr) bias = at.Load(k.bias_partials + blockIdx.x * k.width);
      add(Part(k, row, at), at.Fetch(k.weight), weight, bias);
      store_partials(at, weight, bias);
    });
    sums = summer.OverBlock(sums);

    const float shift = k.centered ? sums.x / static_cast<float>(k.width) : 0;
    const float slope = sums.y / static_cast<float>(k.width);
    const auto write = [&](At<N> at, const Part& part, const Stored<T, N>& gain,
                           const Stored<T, N>& addend) {
      const Vector<N> weighted = part.incoming.Widen() * (gain.Widen() + k.weight_offset);
      at.Store((weighted - shift - part.Normalized() * slope) * part.rstd + addend.Widen(),
               k.x_gradient + row * k.width);
    };
    if (has_part) write(own_at, own, own_weight, carried);
    ForOthers<kWide, N>(k.width, [&](At<N> at) {
      write(at, Part(k, row, at), at.Fetch(k.weight), fetch_carried(at));
    });
  }
  if (has_part) store_partials(own_at, weight_sum, bias_sum);
}

template <typename T, int N>
void NormBackwardAs(const kernels::NormBackward& k, const KernelContext& context) {
  const NormBackwardLayout layout(k);
  void* workspace = k.workspace.data();
  const NormBackwardArguments<T> arguments{
      .x = k.x.data<T>(),
      .weight = k.weight.data<T>(),
      .y_gradient = k.y_gradient.data<T>(),
      .carried_gradient = k.carried_gradient.data<T>(),
      .statistics = k.statistics.data<float>(),
      .x_gradient = k.x_gradient.data<T>(),
      .weight_partials = layout.weight_partials.Within<float>(workspace),
      .bias_partials = k.bias_gradient ? layout.bias_partials.Within<float>(workspace) : nullptr,
      .rows = k.x.rows(),
      .width = k.x.columns(),
      .weight_offset = k.weight_offset,
      .centered = k.centered};
  constexpr int kMostThreads = NormBackwardLayout::kMostThreads;
  const int64_t vectors = k.x.columns() / N;
  if (vectors <= kMostThreads) {
    LaunchKernel(context, NormBackwardKernel<T, N, false>,
                 {layout.blocks, WholeWarps(vectors, kMostThreads)}, arguments);
  } else {
    LaunchKernel(context, NormBackwardKernel<T, N, true>, {layout.blocks, kMostThreads / 2},
                 arguments);
  }
  const auto finish = [&](const float* partials, const Sink& gradient) {
    if (!gradient) return;
    SumRowsOf(context, partials, kFloat32, layout.blocks, gradient,
              layout.sum_scratch.Within<float>(workspace));
  };
  finish(arguments.weight_partials, k.weight_gradient);
  finish(arguments.bias_partials, k.bias_gradient);
}

}  // namespace
}  // namespace tessera::cuda

namespace tessera::kernels {

void NormBackward::RunOnCuda(const KernelContext& context) const {
  const bool aligned = cuda::AreAligned(x.data(), weight.data(), y_gradient.data(),
                                        carried_gradient.data(), x_gradient.data());
  cuda::WithLanes(x.dtype(), x.columns(), aligned, [&]<typename T, int N>(T, cuda::At<N>) {
    cuda::NormBackwardAs<T, N>(*this, context);
  });
}

}  // namespace tessera::kernels
