#pragma once

#include "tessera/tensor/kernel.h"

namespace tessera::cuda {

// `kernels::SumRows` of a matrix that need not be an operand. `scratch` holds `SumScratchFloats`.
void SumRowsOf(const KernelContext& context, const void* x, DType dtype, int64_t rows,
               int64_t columns, const Sink& out, float* scratch);

}  // namespace tessera::cuda
