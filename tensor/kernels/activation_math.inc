// The formulas of activation.h, for both devices. Like every *_math.inc, this is included inside a
// namespace that defines TESSERA_MATH (the function attributes), `Real` (a float on CUDA, a vector
// of floats on the CPU), and Exp, Log, Cos and Sqrt of a Real.

TESSERA_MATH Real Sigmoid(Real x) { return 1.0F / (1.0F + Exp(-x)); }

// GELU in its tanh form is x * Sigmoid(GeluGate(x)), because (1 + tanh(u)) / 2 = Sigmoid(2 u).
constexpr float kGeluLinear = 1.5957691216057308F;  // 2 sqrt(2 / pi)
constexpr float kGeluCubic = 0.044715F * kGeluLinear;

TESSERA_MATH Real GeluGate(Real x) { return x * (kGeluLinear + kGeluCubic * x * x); }

TESSERA_MATH Real Gelu(Real x) { return x * Sigmoid(GeluGate(x)); }

TESSERA_MATH Real GeluSlope(Real x) {
  const Real s = Sigmoid(GeluGate(x));
  return s + x * s * (1.0F - s) * (kGeluLinear + 3.0F * kGeluCubic * x * x);
}

TESSERA_MATH Real SwiGlu(Real gate, Real up) { return gate * Sigmoid(gate) * up; }

struct SwiGluGradients {
  Real gate;
  Real up;
};

TESSERA_MATH SwiGluGradients SwiGluGradient(Real gate, Real up, Real y_gradient) {
  const Real s = Sigmoid(gate);
  return {y_gradient * up * s * (1.0F + gate * (1.0F - s)), y_gradient * gate * s};
}
