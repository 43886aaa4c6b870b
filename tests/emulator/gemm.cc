#include "tessera/tests/emulator/gemm.h"

#include <algorithm>
#include <vector>

#include "tessera/tensor/cpu/blas.h"

namespace tessera::emulator {
namespace {

// Read by rows, a column-major matrix is its own transpose.
cpu::Matrix<float> TransposeAsFloats(const Matrices& matrices, int64_t batch,
                                     std::vector<float>& buffer) {
  const int64_t start = batch * matrices.stride;
  if (matrices.dtype == kFloat32) {
    return {reinterpret_cast<const float*>(matrices.data) + start, matrices.leading,
            matrices.transposed};
  }
  buffer.resize(matrices.rows * matrices.columns);
  for (int64_t column = 0; column < matrices.columns; ++column) {
    const auto* values =
        reinterpret_cast<const BFloat16*>(matrices.data) + start + column * matrices.leading;
    std::transform(values, values + matrices.rows, &buffer[column * matrices.rows],
                   [](BFloat16 value) { return static_cast<float>(value); });
  }
  return {buffer.data(), matrices.rows, matrices.transposed};
}

template <typename T>
void StoreProduct(const Gemm& gemm, int64_t batch, const float* product) {
  const Matrices& c = gemm.c;
  for (int64_t column = 0; column < c.columns; ++column, product += c.rows) {
    T* values = reinterpret_cast<T*>(c.data) + batch * c.stride + column * c.leading;
    for (int64_t row = 0; row < c.rows; ++row) {
      const float old = gemm.beta == 0 ? 0 : gemm.beta * static_cast<float>(values[row]);
      values[row] = static_cast<T>(gemm.alpha * product[row] + old);
    }
  }
}

}  // namespace

void RunGemm(const Gemm& gemm) {
  const int64_t depth = gemm.a.transposed ? gemm.a.rows : gemm.a.columns;
  std::vector<float> a;
  std::vector<float> b;
  std::vector<float> product(gemm.c.rows * gemm.c.columns);
  for (int64_t batch = 0; batch < gemm.batches; ++batch) {
    if (depth > 0) {
      cpu::Multiply({.m = gemm.c.columns, .n = gemm.c.rows, .k = depth},
                    TransposeAsFloats(gemm.b, batch, b), TransposeAsFloats(gemm.a, batch, a),
                    product.data(), gemm.c.rows);
    }
    WithFloatType(gemm.c.dtype,
                  [&]<typename T>(T) { StoreProduct<T>(gemm, batch, product.data()); });
  }
}

}  // namespace tessera::emulator
