#include "tessera/autograd/ops/rope_frequencies.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "tessera/tensor/error.h"

namespace tessera::ops {
namespace {

constexpr int64_t kMostRotaryDim = 1 << 16;

void RequireAbove(const char* option, double value, double bound) {
  TESSERA_CHECK(std::isfinite(value) && value > bound, "RoPE needs a finite `", option, "` above ",
                bound, ", not ", value);
}

// theta^(2i / rotary_dim). An error in a frequency grows with the position, so each step is rounded
// to fp32, as in the code that trained the published models.
std::vector<float> PositionsPerRadian(const RopeOptions& rope) {
  TESSERA_CHECK(rope.rotary_dim > 0 && rope.rotary_dim <= kMostRotaryDim,
                "RoPE needs a `rotary_dim` from 1 to ", kMostRotaryDim, ", not ", rope.rotary_dim);
  RequireAbove("theta", rope.theta, 0);
  std::vector<float> periods((rope.rotary_dim + 1) / 2);
  for (size_t i = 0; i < periods.size(); ++i) {
    const float exponent = static_cast<float>(2 * i) / static_cast<float>(rope.rotary_dim);
    periods[i] = static_cast<float>(std::pow(rope.theta, exponent));
  }
  return periods;
}

float YarnScale(const YarnRopeOptions& options) {
  const auto magnitude = [&](double mscale) {
    return options.factor <= 1 ? 1 : 0.1 * mscale * std::log(options.factor) + 1;
  };
  const double scale = options.attention_factor.value_or(
      options.mscale != 0 && options.mscale_all_dim != 0
          ? magnitude(options.mscale) / magnitude(options.mscale_all_dim)
          : magnitude(1));
  RequireAbove("attention_factor", scale, 0);
  return static_cast<float>(scale);
}

float LongRopeScale(const LongRopeOptions& options) {
  const double scale = options.attention_factor.value_or(
      options.factor <= 1
          ? 1
          : std::sqrt(1 + std::log(options.factor) / std::log(options.original_length)));
  RequireAbove("attention_factor", scale, 0);
  return static_cast<float>(scale);
}

}  // namespace

RopeFrequencies DefaultRope(const RopeOptions& rope) { return LinearRope(rope, 1); }

RopeFrequencies LinearRope(const RopeOptions& rope, double factor) {
  RequireAbove("factor", factor, 0);
  std::vector<float> frequencies = PositionsPerRadian(rope);
  for (float& value : frequencies) value = static_cast<float>(1 / value / factor);
  return {std::move(frequencies)};
}

RopeFrequencies Llama3Rope(const RopeOptions& rope, const Llama3RopeOptions& options) {
  const double low = options.low_freq_factor;
  const double high = options.high_freq_factor;
  RequireAbove("factor", options.factor, 0);
  RequireAbove("original_length", options.original_length, 0);
  RequireAbove("low_freq_factor", low, 0);
  RequireAbove("high_freq_factor", high, low);
  RopeFrequencies result = DefaultRope(rope);
  for (float& frequency : result.frequencies) {
    const double turns = options.original_length * frequency / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
    frequency = static_cast<float>(frequency * (kept + (1 - kept) / options.factor));
  }
  return result;
}

RopeFrequencies YarnRope(const RopeOptions& rope, const YarnRopeOptions& options) {
  RequireAbove("theta", rope.theta, 1);
  RequireAbove("factor", options.factor, 0);
  RequireAbove("original_length", options.original_length, 0);
  RequireAbove("beta_fast", options.beta_fast, 0);
  RequireAbove("beta_slow", options.beta_slow, 0);
  const auto dim = static_cast<double>(rope.rotary_dim);
  // The index of the pair that makes so many turns in the original length.
  const auto pair_with = [&](double turns) {
    return dim * std::log(options.original_length / (turns * 2 * std::numbers::pi)) /
           (2 * std::log(rope.theta));
  };
  const double fast = pair_with(options.beta_fast);
  const double slow = pair_with(options.beta_slow);
  const double first = std::max(options.truncate ? std::floor(fast) : fast, 0.0);
  const double last = std::min(options.truncate ? std::ceil(slow) : slow, dim - 1);
  const auto span = static_cast<float>(first == last ? 0.001 : last - first);

  std::vector<float> frequencies = PositionsPerRadian(rope);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    const float ramp = (static_cast<float>(i) - static_cast<float>(first)) / span;
    const float kept = 1 - std::clamp(ramp, 0.0F, 1.0F);
    const float interpolated = 1 / (static_cast<float>(options.factor) * frequencies[i]);
    frequencies[i] = interpolated * (1 - kept) + 1 / frequencies[i] * kept;
  }
  return {std::move(frequencies), YarnScale(options)};
}

RopeFrequencies LongRope(const RopeOptions& rope, const LongRopeOptions& options, int64_t length) {
  RequireAbove("factor", options.factor, 0);
  RequireAbove("original_length", options.original_length, 1);
  std::vector<float> frequencies = PositionsPerRadian(rope);
  for (const auto& [name, factors] : {std::pair{"short_factor", &options.short_factor},
                                      std::pair{"long_factor", &options.long_factor}}) {
    TESSERA_CHECK(factors->size() == frequencies.size(), "RoPE needs ", frequencies.size(),
                  " values in `", name, "`, not ", factors->size());
    for (const double factor : *factors) RequireAbove(name, factor, 0);
  }
  const bool is_long = static_cast<double>(length) > options.original_length;
  const std::vector<double>& factors = is_long ? options.long_factor : options.short_factor;
  for (size_t i = 0; i < frequencies.size(); ++i) {
    frequencies[i] = 1 / (static_cast<float>(factors[i]) * frequencies[i]);
  }
  return {std::move(frequencies), LongRopeScale(options)};
}

}  // namespace tessera::ops
