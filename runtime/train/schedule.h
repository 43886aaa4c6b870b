#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <optional>

namespace tessera {

enum class Decay : uint8_t {
  kCosine,  // Would reach the minimum one step after the last.
  kConstant,
  kLinear,  // From the peak at the first step after warmup to the minimum at the last.
  kWsd,     // Warmup, stable, decay: constant, and then linear over the last `decay_steps`.
};

// The learning rate rises in a line to `peak` over the first `warmup` steps, and then decays.
struct Schedule {
  double peak = 0;
  int64_t warmup = 0;
  int64_t steps = 0;
  Decay decay = Decay::kCosine;
  std::optional<double> minimum;  // By default a tenth of the peak for the cosine, and else 0.
  int64_t decay_steps = 0;

  // `step` counts from 0.
  double At(int64_t step) const {
    if (step < warmup) return peak * static_cast<double>(step + 1) / static_cast<double>(warmup);
    if (decay == Decay::kConstant) return peak;
    if (decay == Decay::kCosine) {
      const double progress =
          static_cast<double>(step - warmup) / static_cast<double>(steps - warmup);
      const double fall = 1 - std::cos(std::numbers::pi * progress);
      return minimum ? std::lerp(peak, *minimum, fall / 2) : peak * (1 - 0.45 * fall);
    }
    const int64_t length = decay == Decay::kWsd ? decay_steps : steps - 1 - warmup;
    const int64_t left = std::max<int64_t>(steps - 1 - step, 0);
    if (left >= length) return peak;
    return std::lerp(minimum.value_or(0), peak,
                     static_cast<double>(left) / static_cast<double>(length));
  }
};

}  // namespace tessera
