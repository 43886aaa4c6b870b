// An optimizer of one's own: Lion, of Chen et al. (2023). Sharding, clipping, skipped steps,
// offload and checkpoints all come from the base class.
#include "tessera/tessera.h"
#ifdef TESSERA_WITH_CUDA
#include "tessera/tensor/cuda/kernel.cuh"
#endif

using namespace tessera;

namespace {

struct LionKernel {
  In decision;
  In update_number;
  In gradient;
  InOut master;
  InOut moment;
  float lr = 0;
  float weight_decay = 0;
  TESSERA_KERNEL(LionKernel, decision, update_number, gradient, master, moment);

  struct Body {
    const StepDecision* decision;
    const int64_t* update_number;
    const float* gradient;
    float* master;
    float* moment;
    float lr;
    float weight_decay;
    TESSERA_HOST_DEVICE void operator()(int64_t i) const {
      if (*update_number == 0) return;  // The step is skipped, or no rank used the parameter.
      const float scaled = gradient[i] * static_cast<float>(decision->gradient_scale);
      const float blend = 0.9F * moment[i] + 0.1F * scaled;
      const float sign = blend > 0 ? 1.0F : blend < 0 ? -1.0F : 0.0F;
      master[i] -= lr * (sign + weight_decay * master[i]);
      moment[i] = 0.99F * moment[i] + 0.01F * scaled;
    }
  };
  Body body() const {
    return {decision.data<StepDecision>(),
            update_number.data<int64_t>(),
            gradient.data<float>(),
            master.data<float>(),
            moment.data<float>(),
            lr,
            weight_decay};
  }
};

void LionKernel::RunOnCpu(const KernelContext& context) const {
  cpu::ForEach(context, master.elements(), body());
}

#ifdef TESSERA_WITH_CUDA
void LionKernel::RunOnCuda(const KernelContext& context) const {
  cuda::ForEach(context, master.elements(), body());
}
#endif

class Lion : public Optimizer {
 public:
  Lion(Model& model, const AdamWOptions& options)
      : Optimizer({{model.Parameters()}},
                  {"lion", options.lr, options.weight_decay, options.clip, /*moments=*/1}) {}

 private:
  void Update(const StepUpdate& update) const override {
    for (const ShardUpdate& shard : update.shards) {
      Launch(LionKernel{update.decision, update.update_numbers.Narrow(shard.index, 1),
                        shard.gradient, shard.master, shard.moments[0], shard.lr,
                        shard.weight_decay});
    }
  }
};

}  // namespace

std::unique_ptr<Optimizer> NewLion(Model& model, const AdamWOptions& options) {
  return std::make_unique<Lion>(model, options);
}
