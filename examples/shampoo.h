// A matrix optimizer of your own: one-sided Shampoo, with an inverse root by Newton-Schulz.
#pragma once

#include "tessera/tessera.h"

struct Shampoo : tessera::optim::MatrixRule {
  using Variable = tessera::Variable;
  Shampoo() : MatrixRule("shampoo") {}

  std::vector<tessera::Shape> StateShapes(const tessera::Shape& shape) const override {
    return {shape, {shape[1], shape[1]}};  // The momentum, and the mean of G'G.
  }
  Variable Direction(tessera::optim::Matrix& m) const override {
    using namespace tessera::ops;
    m.state[0] = 0.9 * m.state[0] + 0.1 * m.gradient;
    m.state[1] = 0.95 * m.state[1] + 0.05 * Matmul(Transpose(m.gradient, 0, 1), m.gradient);
    const Variable index = Arange(m.gradient.device(), m.gradient.shape()[1]);
    const Variable identity = Cast(Eq(index, Unsqueeze(index, 1)), tessera::kFloat32);
    const Variable trace = Sum(m.state[1] * identity) + 1e-20;
    Variable root = m.state[1] / trace + 1e-3 * identity, inverse_root = identity;
    for (int i = 0; i < 12; ++i) {
      const Variable step = 1.5 * identity - 0.5 * Matmul(inverse_root, root);
      root = Matmul(root, step);
      inverse_root = Matmul(step, inverse_root);
    }
    return Matmul(m.state[0], inverse_root) * Rsqrt(trace);
  }
};
