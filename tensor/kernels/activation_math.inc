// The formulas of activation.h, for both devices. Like every *_math.inc, this is included inside a
// namespace that defines TESSERA_MATH (the function attributes), `Real` (a float on CUDA, a vector
// of floats on the CPU), and Exp, Log, Cos and Sqrt of a Real. This one also needs `Sigmoid<T>`,
// which is accurate enough for results of type T, and `NormalCdf`.

// GELU in its tanh form is x * sigmoid(2 u), because that factor equals (1 + tanh(u)) / 2.
constexpr float kGeluLinear = 1.5957691216057308F;  // 2 sqrt(2 / pi)
constexpr float kGeluCubic = 0.044715F * kGeluLinear;
constexpr float kNormalDensityAtZero = 0.3989422804014327F;  // 1 / sqrt(2 pi)

// A result and its derivatives. The compiler drops those that are not used.
struct Activated {
  Real y;
  Real x_slope;
  Real up_slope;
};

template <kernels::Activation kActivation, typename T>
TESSERA_MATH Activated Activate(Real x, Real up) {
  using kernels::Activation;
  if constexpr (!kernels::IsGated(kActivation)) up = 1.0F;
  if constexpr (kActivation == Activation::kSilu || kActivation == Activation::kSwiGlu) {
    const Real s = Sigmoid<T>(x);
    return {x * s * up, up * s * (1.0F + x * (1.0F - s)), x * s};
  } else if constexpr (kActivation == Activation::kGelu || kActivation == Activation::kGeGlu) {
    const Real s = Sigmoid<T>(x * (kGeluLinear + kGeluCubic * x * x));
    const Real slope = s + x * s * (1.0F - s) * (kGeluLinear + 3.0F * kGeluCubic * x * x);
    return {x * s * up, up * slope, x * s};
  } else {
    const Real s = NormalCdf(x);
    return {x * s * up, up * (s + x * kNormalDensityAtZero * Exp(-0.5F * x * x)), x * s};
  }
}
