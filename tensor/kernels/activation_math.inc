// The formulas of activation.h, for both devices. Like every *_math.inc, this is included inside a
// namespace that defines TESSERA_MATH (the function attributes), `Real` (a float on CUDA, a vector
// of floats on the CPU), and Exp, Log, Cos and Sqrt of a Real. This one also needs `Sigmoid<T>`,
// which is accurate enough for results of type T.

// GELU in its tanh form is x * sigmoid(2 u), because that factor equals (1 + tanh(u)) / 2.
constexpr float kGeluLinear = 1.5957691216057308F;  // 2 sqrt(2 / pi)
constexpr float kGeluCubic = 0.044715F * kGeluLinear;

// A result and its derivatives. The compiler drops those that are not used.
struct Activated {
  Real y;
  Real x_slope;
  Real up_slope;
};

template <kernels::Activation kActivation, typename T>
TESSERA_MATH Activated Activate(Real x, [[maybe_unused]] Real up) {
  if constexpr (kActivation == kernels::Activation::kGelu) {
    const Real s = Sigmoid<T>(x * (kGeluLinear + kGeluCubic * x * x));
    return {x * s, s + x * s * (1.0F - s) * (kGeluLinear + 3.0F * kGeluCubic * x * x), 0.0F};
  } else {
    const Real s = Sigmoid<T>(x);
    return {x * s * up, up * s * (1.0F + x * (1.0F - s)), x * s};
  }
}
