// The arithmetic of a cuBLAS product: sums in fp32, and one rounding to the type of C.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tessera/tensor/dtype.h"

namespace tessera::emulator {

// A batch of column-major matrices, as they are stored. Distances are in elements.
struct Matrices {
  std::byte* data = nullptr;
  DType dtype = kFloat32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t leading = 0;
  int64_t stride = 0;
  bool transposed = false;
};

// c = alpha * op(a) * op(b) + beta * c, where c is not empty. With a beta of 0 it is not read.
struct Gemm {
  Matrices a;
  Matrices b;
  Matrices c;
  int64_t batches = 1;
  float alpha = 1;
  float beta = 0;
};

void RunGemm(const Gemm& gemm);

}  // namespace tessera::emulator
