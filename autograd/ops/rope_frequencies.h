// RoPE's frequencies, plain or scaled for a longer context, as Hugging Face's transformers defines
// and rounds them:
//
//   const auto [frequencies, scale] = YarnRope({.rotary_dim = 128}, {.factor = 4, ...});
//   const Tensor table = RopeTable(device, frequencies, length, scale);
//
// `original_length` is its original_max_position_embeddings. An invalid option throws `Error`.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace tessera::ops {

struct RopeOptions {
  // How many elements of a head are rotated. An odd number gives the pairs of the next even one.
  int64_t rotary_dim = 0;
  double theta = 10000;
};

struct RopeFrequencies {
  std::vector<float> frequencies;  // In radians per position, one for each pair.
  float scale = 1;                 // Of the cosines and sines: the attention factor.
};

// Pair i has the frequency theta^(-2i / rotary_dim).
RopeFrequencies DefaultRope(const RopeOptions& rope);

// Position interpolation: every frequency is divided by `factor`.
RopeFrequencies LinearRope(const RopeOptions& rope, double factor);

struct Llama3RopeOptions {
  double factor = 1;
  double original_length = 0;
  double low_freq_factor = 1;
  double high_freq_factor = 4;
};

// Divides by `factor` the frequencies that make fewer than `low_freq_factor` turns in the original
// length, keeps those that make more than `high_freq_factor`, and blends those in between.
RopeFrequencies Llama3Rope(const RopeOptions& rope, const Llama3RopeOptions& options);

struct YarnRopeOptions {
  double factor = 1;
  double original_length = 0;
  // If unset, m(mscale) / m(mscale_all_dim), or m(1) if either of the two is 0. Here m(a) is
  // 1 + 0.1 a ln(factor), or 1 for a factor below 1.
  std::optional<double> attention_factor;
  double mscale = 0;
  double mscale_all_dim = 0;
  double beta_fast = 32;
  double beta_slow = 1;
  bool truncate = true;  // Widens the blended range to whole pairs.
};

// YaRN. Divides by `factor` the frequencies that make fewer than `beta_slow` turns in the original
// length, keeps those that make more than `beta_fast`, and blends those in between by their index.
RopeFrequencies YarnRope(const RopeOptions& rope, const YarnRopeOptions& options);

struct LongRopeOptions {
  double factor = 1;  // Only the default attention factor depends on it.
  double original_length = 0;
  // If unset, sqrt(1 + ln(factor) / ln(original_length)), or 1 for a factor below 1.
  std::optional<double> attention_factor;
  std::vector<double> short_factor;  // Both have one divisor for each frequency.
  std::vector<double> long_factor;
};

// LongRoPE, for sequences of `length`. All positions take the long factors if that exceeds the
// original length, so a table made for a long sequence does not serve a short one.
RopeFrequencies LongRope(const RopeOptions& rope, const LongRopeOptions& options, int64_t length);

}  // namespace tessera::ops
