// Sorting the choices by expert, and moving rows between token order and sorted order.
#include "tessera/tensor/cuda/block_reduce.cuh"
#include "tessera/tensor/cuda/experts_plan.h"
#include "tessera/tensor/cuda/merge_runs.cuh"
#include "tessera/tensor/cuda/sweep.cuh"

namespace tessera::cuda {
namespace {

// A choice's expert in the high 32 bits and its index in the low 32, so keys are unique and the
// sort is stable. A choice without an expert counts as one past the last.
using ChoiceKey = uint64_t;
__device__ ChoiceKey KeyOfChoice(int64_t expert, int64_t index) {
  return static_cast<ChoiceKey>(expert << 32 | index);
}

__global__ void MakeChoiceKeysKernel(const int32_t* choices, int64_t count, int64_t experts,
                                     ChoiceKey* keys) {
  Team::OfGrid().ForEach(count, [&](int64_t i) {
    keys[i] = KeyOfChoice(choices[i] >= 0 && choices[i] < experts ? choices[i] : experts, i);
  });
}

__global__ void ReadChoiceKeysKernel(const int32_t* choices, const ChoiceKey* keys, int64_t count,
                                     int64_t experts, int32_t* offsets, int32_t* order,
                                     int32_t* rows) {
  Team::OfGrid().ForEach(experts + 1, [&](int64_t expert) {
    offsets[expert] = static_cast<int32_t>(CountBelow(keys, 0, count, KeyOfChoice(expert, 0)));
  });
  Team::OfGrid().ForEach(count, [&](int64_t row) {
    const auto choice = static_cast<int32_t>(keys[row] & 0xffffffffU);
    order[row] = choice;
    const int32_t absent = choices[choice] == -1 ? -1 : kernels::kRowOfWrongChoice;
    rows[choice] = keys[row] < KeyOfChoice(experts, 0) ? static_cast<int32_t>(row) : absent;
  });
}

template <typename T>
__global__ void GatherChoicesKernel(RowSweep<kLanes<T>> sweep, const T* x, const int32_t* order,
                                    const float* weights, int64_t choices, int32_t slots,
                                    T* sorted) {
  sweep.ForEach([&](int64_t row, auto at) {
    const int32_t choice = order[row];
    auto value = at.Zeros();
    if (choice >= 0 && choice < choices) {
      value = at.Load(x + choice / slots * sweep.columns());
      if (weights != nullptr) value = value * weights[choice];
    }
    at.Store(value, sorted + row * sweep.columns());
  });
}

template <typename T>
__global__ void CombineChoicesKernel(RowSweep<kLanes<T>> sweep, const T* sorted,
                                     const int32_t* rows, const float* weights, int64_t slots,
                                     T* out, bool accumulate) {
  sweep.ForEach([&](int64_t token, auto at) {
    auto sum = at.Zeros();
    for (int64_t choice = token * slots; choice < (token + 1) * slots; ++choice) {
      if (rows[choice] == kernels::kRowOfWrongChoice) sum = sum * NAN;
      if (rows[choice] < 0) continue;
      const auto term = at.Load(sorted + rows[choice] * sweep.columns());
      sum += weights != nullptr ? term * weights[choice] : term;
    }
    T* to = out + token * sweep.columns();
    at.Store(accumulate ? at.Load(to) + sum : sum, to);
  });
}

// A warp takes a choice.
template <typename T>
__global__ void CombineChoicesBackwardKernel(Sweep<kLanes<T>> sweep, int64_t choices, int64_t slots,
                                             int64_t width, const T* sorted, const int32_t* rows,
                                             const float* weights, const T* out_gradient,
                                             T* sorted_gradient, float* weights_gradient) {
  const int64_t choice = Team::OfGrid().rank / kWarpThreads;
  if (choice >= choices) return;
  const Team warp{threadIdx.x % kWarpThreads, kWarpThreads};
  const int64_t row = rows[choice];
  const T* of_token = out_gradient + choice / slots * width;
  float sum = 0;
  const auto visit = [&](auto at) {
    const auto gradient = at.Load(of_token);
    sum += (gradient * at.Load(sorted + row * width)).Sum();
    if (sorted_gradient == nullptr) return;
    at.Store(gradient * weights[choice], sorted_gradient + row * width);
  };
  if (row >= 0) sweep.ForEach(visit, warp);
  sum = WarpSum(sum);
  if (warp.rank == 0) weights_gradient[choice] = sum;
}

}  // namespace
}  // namespace tessera::cuda

namespace tessera::kernels {

void SortByExpert::RunOnCuda(const KernelContext& context) const {
  const cuda::SortByExpertLayout layout(*this);
  auto* keys = layout.keys.Within<cuda::ChoiceKey>(workspace.data());
  auto* spare = layout.spare_keys.Within<cuda::ChoiceKey>(workspace.data());
  const int64_t count = choices.elements();
  cuda::LaunchKernel(context, cuda::MakeChoiceKeysKernel, cuda::GridFor(count),
                     choices.data<int32_t>(), count, experts(), keys);
  cuda::SortedRuns runs{.lines = 1, .count = count, .width = 1};
  const cuda::ChoiceKey* sorted = cuda::MergeRuns(context, runs, /*kept=*/count, keys, spare);
  cuda::LaunchKernel(context, cuda::ReadChoiceKeysKernel,
                     cuda::GridFor(std::max(count, offsets.elements())), choices.data<int32_t>(),
                     sorted, count, experts(), offsets.data<int32_t>(), order.data<int32_t>(),
                     rows.data<int32_t>());
}

void GatherChoices::RunOnCuda(const KernelContext& context) const {
  WithFloatType(x.dtype(), [&]<typename T>(T) {
    cuda::LaunchSweep(context, cuda::GatherChoicesKernel<T>,
                      {order.elements(), x.columns(), cuda::AreAligned(x.data(), sorted.data())},
                      x.data<T>(), order.data<int32_t>(), weights.data<float>(), x.rows() * slots,
                      static_cast<int32_t>(slots), sorted.data<T>());
  });
}

void CombineChoices::RunOnCuda(const KernelContext& context) const {
  WithFloatType(out.dtype(), [&]<typename T>(T) {
    cuda::LaunchSweep(context, cuda::CombineChoicesKernel<T>,
                      {out.rows(), out.columns(), cuda::AreAligned(sorted.data(), out.data())},
                      sorted.data<T>(), rows.data<int32_t>(), weights.data<float>(), rows.columns(),
                      out.data<T>(), out.accumulate());
  });
}

void CombineChoicesBackward::RunOnCuda(const KernelContext& context) const {
  const int64_t width = out_gradient.columns();
  const bool aligned = cuda::AreAligned(sorted.data(), out_gradient.data(), sorted_gradient.data());
  WithFloatType(out_gradient.dtype(), [&]<typename T>(T) {
    constexpr int kLanes = cuda::kLanes<T>;
    cuda::LaunchKernel(context, cuda::CombineChoicesBackwardKernel<T>,
                       {CeilDiv(rows.elements(), cuda::kBlockThreads / cuda::kWarpThreads)},
                       cuda::Sweep<kLanes>(width, aligned && width % kLanes == 0), rows.elements(),
                       rows.columns(), width, sorted.data<T>(), rows.data<int32_t>(),
                       weights.data<float>(), out_gradient.data<T>(), sorted_gradient.data<T>(),
                       weights_gradient.data<float>());
  });
}

}  // namespace tessera::kernels
