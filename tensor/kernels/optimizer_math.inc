// The formulas of optimizer.h, for both devices; see activation_math.inc. They follow PyTorch's
// AdamW and SGD. Each updates the optimizer state in place and returns the new fp32 master weight.

TESSERA_MATH Real AdamWStep(const kernels::AdamWFactors& f, Real master, Real summed_gradient,
                            Real& first, Real& second) {
  const Real gradient = summed_gradient * f.gradient_scale;
  first = f.beta1 * first + f.rest1 * gradient;
  second = f.beta2 * second + f.rest2 * gradient * gradient;
  return master * f.decay - f.step_size * first / (Sqrt(second) * f.second_correction + f.epsilon);
}

TESSERA_MATH Real SgdStep(const kernels::SgdFactors& f, Real master, Real summed_gradient,
                          Real& velocity) {
  velocity = f.momentum * velocity + (summed_gradient * f.gradient_scale + f.weight_decay * master);
  return master - f.learning_rate * velocity;
}
