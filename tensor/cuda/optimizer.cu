#include "tessera/tensor/cuda/batch.cuh"
#include "tessera/tensor/cuda/math.cuh"
#include "tessera/tensor/cuda/sweep.cuh"
#include "tessera/tensor/kernels/optimizer.h"

namespace tessera::cuda {
namespace {

#include "tessera/tensor/kernels/optimizer_math.inc"

// Every thread computes the decision, which is faster than broadcasting it.
__global__ void DecideStepKernel(const kernels::StepTotals* totals, double clip,
                                 const int64_t* uses, int64_t parameters, int64_t* update_counts,
                                 int64_t* update_numbers, StepDecision* decision,
                                 float* gradient_scale) {
  const StepDecision result = kernels::Decide(*totals, clip);
  if (threadIdx.x == 0) *decision = result;
  if (threadIdx.x == 0 && gradient_scale != nullptr) {
    *gradient_scale = static_cast<float>(result.gradient_scale);
  }
  Team::OfBlock().ForEach(parameters, [&](int64_t i) {
    update_numbers[i] = result.applies != 0 && uses[i] != 0 ? ++update_counts[i] : 0;
  });
}

__global__ void CopyIfUpdatedKernel(const int64_t* update_number, const float* source,
                                    float* destination, int64_t elements) {
  if (*update_number == 0) return;
  Team::OfGrid().ForEach(elements, [&](int64_t i) { destination[i] = source[i]; });
}

// An `UpdateItem` as a kernel takes it.
struct Shard {
  float* master;
  const float* gradient;
  float* first_moment;
  float* second_moment;
  BFloat16* copy;
  int64_t elements;
  int64_t index;
  float learning_rate;
  float weight_decay;

  static Shard From(const kernels::UpdateItem& item) {
    return {item.master.data<float>(),
            item.gradient.data<float>(),
            item.first_moment.data<float>(),
            item.second_moment.data<float>(),
            item.copy.data<BFloat16>(),
            item.master.elements(),
            item.index,
            item.learning_rate,
            item.weight_decay};
  }

  int64_t blocks() const { return CeilDiv(elements, Chunk::kElements); }
};

// Calls `step(at, master, gradient)` over a block's chunk, and stores the updated master weights.
template <typename Step>
__device__ void UpdateMasterWeights(const Shard& s, int64_t block, Step step) {
  const Chunk chunk(block, s.elements);
  const bool aligned = AreAligned(s.master, s.gradient, s.first_moment, s.second_moment, s.copy);
  const auto update = [&](auto at) {
    at.index += chunk.first;
    auto master = at.Load(s.master);
    step(at, master, at.Load(s.gradient));
    at.Store(master, s.master);
    if (s.copy != nullptr) at.Store(master, s.copy);
  };
  Sweep<kLanes<float>>(chunk.count, aligned).ForEach(update, Team::OfBlock());
}

__global__ void AdamWKernel(const __grid_constant__ Batch<Shard> batch,
                            const StepDecision* decision, const int64_t* update_numbers,
                            kernels::AdamWConstants constants) {
  const auto share = batch.OfThisBlock();
  const Shard& shard = share.item;
  const int64_t number = update_numbers[shard.index];
  if (number == 0) return;

  // Powers of doubles are slow, so one thread computes them for the block.
  __shared__ kernels::AdamWFactors shared_factors;
  if (threadIdx.x == 0) {
    shared_factors = kernels::AdamWFactors::From(constants, shard.learning_rate, shard.weight_decay,
                                                 decision->gradient_scale, number);
  }
  __syncthreads();
  const kernels::AdamWFactors factors = shared_factors;

  UpdateMasterWeights(
      shard, share.block, [&]<int N>(At<N> at, Vector<N>& master, Vector<N> gradient) {
        Vector<N> first = at.Load(shard.first_moment);
        Vector<N> second = at.Load(shard.second_moment);
        for (int i = 0; i < N; ++i) {
          master[i] = AdamWStep(factors, master[i], gradient[i], first[i], second[i]);
        }
        at.Store(first, shard.first_moment);
        at.Store(second, shard.second_moment);
      });
}

__global__ void SgdKernel(const __grid_constant__ Batch<Shard> batch, const StepDecision* decision,
                          const int64_t* update_numbers, float momentum, bool scales_gradients) {
  const auto share = batch.OfThisBlock();
  const Shard& shard = share.item;
  if (update_numbers[shard.index] == 0) return;
  const kernels::SgdFactors factors{
      scales_gradients ? static_cast<float>(decision->gradient_scale) : 1.0F, shard.learning_rate,
      shard.weight_decay, momentum};
  float* buffer = shard.first_moment;
  UpdateMasterWeights(shard, share.block,
                      [&]<int N>(At<N> at, Vector<N>& master, Vector<N> gradient) {
                        Vector<N> velocity = buffer != nullptr ? at.Load(buffer) : at.Zeros();
                        for (int i = 0; i < N; ++i)
                          master[i] = SgdStep(factors, master[i], gradient[i], velocity[i]);
                        if (buffer != nullptr) at.Store(velocity, buffer);
                      });
}

}  // namespace
}  // namespace tessera::cuda

namespace tessera::kernels {

void DecideStep::RunOnCuda(const KernelContext& context) const {
  cuda::LaunchKernel(context, cuda::DecideStepKernel, {.blocks = 1}, totals.data<StepTotals>(),
                     clip, uses.data<int64_t>(), uses.elements(), update_counts.data<int64_t>(),
                     update_numbers.data<int64_t>(), decision.data<StepDecision>(),
                     gradient_scale.data<float>());
}

void CopyIfUpdated::RunOnCuda(const KernelContext& context) const {
  if (source.elements() == 0) return;
  cuda::LaunchKernel(context, cuda::CopyIfUpdatedKernel, cuda::GridFor(source.elements()),
                     update_number.data<int64_t>(), source.data<float>(), destination.data<float>(),
                     source.elements());
}

void AdamWUpdate::RunOnCuda(const KernelContext& context) const {
  cuda::LaunchBatches(context, cuda::AdamWKernel, items, cuda::Shard::From,
                      decision.data<StepDecision>(), update_numbers.data<int64_t>(), constants);
}

void SgdUpdate::RunOnCuda(const KernelContext& context) const {
  cuda::LaunchBatches(context, cuda::SgdKernel, items, cuda::Shard::From,
                      decision.data<StepDecision>(), update_numbers.data<int64_t>(), momentum,
                      scales_gradients);
}

}  // namespace tessera::kernels
