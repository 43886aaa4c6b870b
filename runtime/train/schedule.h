#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

namespace tessera {

enum class Decay : uint8_t { kCosine, kConstant };

// The learning rate rises in a line to `peak` over the first `warmup` steps. With cosine decay it
// then falls towards a tenth of that, which it would reach one step after the last.
struct Schedule {
  double peak = 0;
  int64_t warmup = 0;
  int64_t steps = 0;
  Decay decay = Decay::kCosine;

  // `step` counts from 0.
  double At(int64_t step) const {
    if (step < warmup) return peak * static_cast<double>(step + 1) / static_cast<double>(warmup);
    if (decay == Decay::kConstant) return peak;
    const double progress =
        static_cast<double>(step - warmup) / static_cast<double>(steps - warmup);
    return peak * (1 - 0.45 * (1 - std::cos(std::numbers::pi * progress)));
  }
};

}  // namespace tessera
