#include "tessera/tensor/cuda/block_reduce.cuh"
#include "tessera/tensor/cuda/held_row.cuh"
#include "tessera/tensor/cuda/sum_rows.h"
#include "tessera/tensor/cuda/workspace.h"
#include "tessera/tensor/kernels/norm.h"

namespace tessera::cuda {
namespace {

template <typename T>
struct NormForwardArguments {
  const T *x, *addend, *weight, *bias;
  T *sum, *y;
  float* statistics;
  int64_t width;
  float epsilon;
  bool centered;
};

// A block takes a row.
template <typename T, int N>
__global__ void __launch_bounds__(kMostRowThreads, 2) NormForwardKernel(NormForwardArguments<T> k) {
  const int64_t row = blockIdx.x;
  const int64_t start = row * k.width;
  const auto values = HoldRow<N>(k.width, [&](At<N> at) {
    const Vector<N> x = at.Load(k.x + start);
    return k.addend != nullptr ? RoundedTo<T>(x + at.Load(k.addend + start)) : x;
  });

  const auto count = static_cast<float>(k.width);
  const float mean = k.centered ? BlockSum(values.Sum([](auto x) { return x; })) / count : 0;
  const float squares = BlockSum(values.Sum([&](auto x) { return (x - mean) * (x - mean); }));
  const float rstd = 1 / sqrtf(squares / count + k.epsilon);
  if (threadIdx.x == 0) {
    k.statistics[2 * row] = mean;
    k.statistics[2 * row + 1] = rstd;
  }

  // The sum is stored last, because it may take the place of what a long row reads again.
  values.ForEach([&](At<N> at, const Vector<N>& x) {
    Vector<N> y = (x - mean) * rstd * at.Load(k.weight);
    if (k.bias != nullptr) y += at.Load(k.bias);
    if (k.addend != nullptr) at.Store(x, k.sum + start);
    at.Store(y, k.y + start);
  });
}

template <typename T>
struct NormBackwardArguments {
  const T *x, *weight, *y_gradient, *carried_gradient;
  const float* statistics;
  T* x_gradient;
  float *weight_partials, *bias_partials;  // [blocks, width]; the second may be null.
  int64_t rows, width;
  bool centered;
};

// One block's sums for the weight's and the bias's gradient, over the rows that it takes.
template <int N>
class NormPartials {
 public:
  __device__ NormPartials(float* weight, float* bias, int64_t width)
      : weight_(weight + blockIdx.x * width),
        bias_(bias != nullptr ? bias + blockIdx.x * width : nullptr),
        width_(width) {
    ForUnheld<N>(width_, [&](At<N> at) { Store(at, 0, 0); });
  }

  __device__ void AddHeld(int slot, const Vector<N>& weight, const Vector<N>& bias) {
    held_weight_[slot] += weight;
    held_bias_[slot] += bias;
  }
  __device__ void AddUnheld(At<N> at, const Vector<N>& weight, const Vector<N>& bias) const {
    Store(at, at.Load(weight_) + weight, bias_ != nullptr ? at.Load(bias_) + bias : bias);
  }
  __device__ void Finish() const {
    ForHeld<N>(width_, [&](At<N> at, int i) { Store(at, held_weight_[i], held_bias_[i]); });
  }

 private:
  __device__ void Store(At<N> at, const Vector<N>& weight, const Vector<N>& bias) const {
    at.Store(weight, weight_);
    if (bias_ != nullptr) at.Store(bias, bias_);
  }

  float* weight_;
  float* bias_;
  int64_t width_;
  std::array<Vector<N>, kSlots<N>> held_weight_, held_bias_;
};

template <typename T, int N>
__global__ void __launch_bounds__(kMostRowThreads, 1)
    NormBackwardKernel(NormBackwardArguments<T> k) {
  struct Terms {
    Vector<N> normalized, incoming;
  };
  NormPartials<N> partials(k.weight_partials, k.bias_partials, k.width);
  for (int64_t row = blockIdx.x; row < k.rows; row += gridDim.x) {
    const int64_t start = row * k.width;
    const float mean = k.statistics[2 * row];
    const float rstd = k.statistics[2 * row + 1];
    const auto read = [&](At<N> at) {
      return Terms{(at.Load(k.x + start) - mean) * rstd, at.Load(k.y_gradient + start)};
    };
    std::array<Terms, kSlots<N>> held;
    ForHeld<N>(k.width, [&](At<N> at, int slot) { held[slot] = read(at); });

    float sum = 0;
    float projection = 0;
    const auto project = [&](At<N> at, const Terms& terms) {
      const Vector<N> weighted = terms.incoming * at.Load(k.weight);
      sum += weighted.Sum();
      projection += (weighted * terms.normalized).Sum();
    };
    ForHeld<N>(k.width, [&](At<N> at, int slot) {
      project(at, held[slot]);
      partials.AddHeld(slot, held[slot].incoming * held[slot].normalized, held[slot].incoming);
    });
    ForUnheld<N>(k.width, [&](At<N> at) {
      const Terms terms = read(at);
      project(at, terms);
      partials.AddUnheld(at, terms.incoming * terms.normalized, terms.incoming);
    });
    const float shift = k.centered ? BlockSum(sum) / static_cast<float>(k.width) : 0;
    const float slope = BlockSum(projection) / static_cast<float>(k.width);

    const auto write = [&](At<N> at, const Terms& terms) {
      Vector<N> own =
          (terms.incoming * at.Load(k.weight) - shift - terms.normalized * slope) * rstd;
      if (k.carried_gradient != nullptr) own += at.Load(k.carried_gradient + start);
      at.Store(own, k.x_gradient + start);
    };
    ForHeld<N>(k.width, [&](At<N> at, int slot) { write(at, held[slot]); });
    ForUnheld<N>(k.width, [&](At<N> at) { write(at, read(at)); });
  }
  partials.Finish();
}

template <typename T, int N>
void NormForwardAs(const kernels::NormForward& k, const KernelContext& context) {
  LaunchKernel(context, NormForwardKernel<T, N>, GridOfRows<N>(k.x.rows(), k.x.columns()),
               NormForwardArguments<T>{.x = k.x.data<T>(),
                                       .addend = k.addend.data<T>(),
                                       .weight = k.weight.data<T>(),
                                       .bias = k.bias.data<T>(),
                                       .sum = k.sum.data<T>(),
                                       .y = k.y.data<T>(),
                                       .statistics = k.statistics.data<float>(),
                                       .width = k.x.columns(),
                                       .epsilon = k.epsilon,
                                       .centered = k.centered});
}

template <typename T, int N>
void NormBackwardAs(const kernels::NormBackward& k, const KernelContext& context) {
  const NormBackwardLayout layout(k);
  const int64_t width = k.x.columns();
  auto* weight_partials = layout.weight_partials.Within<float>(k.workspace);
  auto* bias_partials = k.bias_gradient ? layout.bias_partials.Within<float>(k.workspace) : nullptr;
  LaunchKernel(context, NormBackwardKernel<T, N>, GridOfRows<N>(layout.blocks, width),
               NormBackwardArguments<T>{.x = k.x.data<T>(),
                                        .weight = k.weight.data<T>(),
                                        .y_gradient = k.y_gradient.data<T>(),
                                        .carried_gradient = k.carried_gradient.data<T>(),
                                        .statistics = k.statistics.data<float>(),
                                        .x_gradient = k.x_gradient.data<T>(),
                                        .weight_partials = weight_partials,
                                        .bias_partials = bias_partials,
                                        .rows = k.x.rows(),
                                        .width = width,
                                        .centered = k.centered});
  auto* scratch = layout.sum_scratch.Within<float>(k.workspace);
  if (k.weight_gradient) {
    SumRowsOf(context, weight_partials, kFloat32, layout.blocks, width, k.weight_gradient, scratch);
  }
  if (k.bias_gradient) {
    SumRowsOf(context, bias_partials, kFloat32, layout.blocks, width, k.bias_gradient, scratch);
  }
}

}  // namespace
}  // namespace tessera::cuda

namespace tessera::kernels {

void NormForward::RunOnCuda(const KernelContext& context) const {
  const bool aligned =
      cuda::AreAligned(x.data(), addend.data(), weight.data(), bias.data(), sum.data(), y.data());
  cuda::WithLanes(x.dtype(), x.columns(), aligned, [&]<typename T, int N>(T, cuda::At<N>) {
    cuda::NormForwardAs<T, N>(*this, context);
  });
}

void NormBackward::RunOnCuda(const KernelContext& context) const {
  const bool aligned = cuda::AreAligned(x.data(), weight.data(), y_gradient.data(),
                                        carried_gradient.data(), x_gradient.data());
  cuda::WithLanes(x.dtype(), x.columns(), aligned, [&]<typename T, int N>(T, cuda::At<N>) {
    cuda::NormBackwardAs<T, N>(*this, context);
  });
}

}  // namespace tessera::kernels
