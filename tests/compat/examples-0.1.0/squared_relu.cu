// An op of one's own: max(x, 0)^2, with its backward, for the CPU and for CUDA.
#include "tessera/tessera.h"
#ifdef TESSERA_WITH_CUDA
#include "tessera/tensor/cuda/kernel.cuh"
#endif

using namespace tessera;

namespace {

// With a `gradient`, this gives that of x.
struct SquaredReluKernel {
  In x;
  In gradient;
  Out out;
  TESSERA_KERNEL(SquaredReluKernel, x, gradient, out);

  struct Body {
    const float* x;
    const float* gradient;
    float* out;
    TESSERA_HOST_DEVICE void operator()(int64_t i) const {
      const float positive = x[i] > 0 ? x[i] : 0;
      out[i] = positive * (gradient != nullptr ? 2 * gradient[i] : positive);
    }
  };
  Body body() const { return {x.data<float>(), gradient.data<float>(), out.data<float>()}; }
};

void SquaredReluKernel::RunOnCpu(const KernelContext& context) const {
  cpu::ForEach(context, x.elements(), body());
}

#ifdef TESSERA_WITH_CUDA
void SquaredReluKernel::RunOnCuda(const KernelContext& context) const {
  cuda::ForEach(context, x.elements(), body());
}
#endif

}  // namespace

Variable SquaredRelu(const Variable& input) {
  const Variable x = ops::Cast(input, kFloat32);
  const Tensor y = Tensor::EmptyLike(x.tensor());
  Launch(SquaredReluKernel{.x = x.tensor(), .out = y});
  return Record("SquaredRelu", y, {&x}, [x = Saved(x)](Gradients& g) {
    const Tensor gradient = g.Take();
    const Tensor x_gradient = Recycle(gradient);
    Launch(SquaredReluKernel{x.Get(), gradient, x_gradient});
    g.Give(0, x_gradient);
  });
}
