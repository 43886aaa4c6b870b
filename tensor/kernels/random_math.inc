// The formulas of random.h, for both devices; see activation_math.inc. u and v are in (0, 1).

// The Box-Muller transform.
TESSERA_MATH Real StandardNormal(Real u, Real v) {
  return Sqrt(-2.0F * Log(u)) * Cos(6.283185307179586F * v);
}

TESSERA_MATH Real SymmetricUniform(Real u) { return 2.0F * u - 1.0F; }
