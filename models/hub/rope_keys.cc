#include "tessera/models/hub/rope_keys.h"

#include "tessera/models/hub/decoder_keys.h"

namespace tessera {
namespace {

// Below, `section` ends with a dot.

int64_t ReadRotaryDim(ConfigReader& in, const std::string& section, int64_t head_dim,
                      bool may_be_partial) {
  const std::string key = "partial_rotary_factor";
  const double share = in.Positive(section + key, in.Positive(key, 1));
  in.Require(share == 1 || may_be_partial,
             "this family does not support a \"partial_rotary_factor\" other than 1");
  const auto rotary_dim =
      static_cast<int64_t>(static_cast<double>(head_dim) * std::min(share, 1.0));
  in.Require(share <= 1 && rotary_dim > 0,
             "\"partial_rotary_factor\" must be at most 1, and leave part of a head to rotate");
  in.Require(rotary_dim < head_dim || head_dim % 2 == 0,
             absl::StrCat("rotary embeddings need an even \"head_dim\", not ", head_dim));
  return rotary_dim;
}

// Unlike the other parameters, the one outside the section wins.
double ReadOriginalLength(ConfigReader& in, const std::string& section) {
  const std::string key = "original_max_position_embeddings";
  return in.Positive(in.Has(key)             ? key
                     : in.Has(section + key) ? section + key
                                             : "max_position_embeddings");
}

std::optional<double> ReadAttentionFactor(ConfigReader& in, const std::string& section) {
  if (!in.Has(section + "attention_factor")) return std::nullopt;
  return in.Positive(section + "attention_factor");
}

ops::Llama3RopeOptions ReadLlama3Rope(ConfigReader& in, const std::string& section) {
  const ops::Llama3RopeOptions options{
      .factor = in.Positive(section + "factor"),
      .original_length = ReadOriginalLength(in, section),
      .low_freq_factor = in.Positive(section + "low_freq_factor"),
      .high_freq_factor = in.Positive(section + "high_freq_factor")};
  in.Require(options.high_freq_factor > options.low_freq_factor,
             "\"high_freq_factor\" must exceed \"low_freq_factor\"");
  return options;
}

ops::YarnRopeOptions ReadYarn(ConfigReader& in, const std::string& section) {
  ops::YarnRopeOptions options{.original_length = ReadOriginalLength(in, section),
                               .attention_factor = ReadAttentionFactor(in, section),
                               .mscale = in.NotNegative(section + "mscale", 0),
                               .mscale_all_dim = in.NotNegative(section + "mscale_all_dim", 0)};
  options.factor = in.IsNull(section + "factor")
                       ? in.Positive("max_position_embeddings") / options.original_length
                       : in.Positive(section + "factor");
  // transformers takes a beta of 0 for an absent one, and a null "truncate" for false.
  if (const double beta = in.NotNegative(section + "beta_fast", 0); beta > 0)
    options.beta_fast = beta;
  if (const double beta = in.NotNegative(section + "beta_slow", 0); beta > 0)
    options.beta_slow = beta;
  options.truncate = in.Switch(section + "truncate", !in.IsNull(section + "truncate"));
  return options;
}

ops::LongRopeOptions ReadLongRope(ConfigReader& in, const std::string& section, size_t pairs) {
  const double original = ReadOriginalLength(in, section);
  in.Require(original > 1, "LongRoPE needs an \"original_max_position_embeddings\" above 1");
  return {.factor = in.Has(section + "factor") ? in.Positive(section + "factor")
                                               : in.Positive("max_position_embeddings") / original,
          .original_length = original,
          .attention_factor = ReadAttentionFactor(in, section),
          .short_factor = in.Positives(section + "short_factor", pairs),
          .long_factor = in.Positives(section + "long_factor", pairs)};
}

}  // namespace

RopeRule ReadRope(ConfigReader& in, int64_t head_dim, const RopeKeys& keys) {
  std::string name = keys.section;
  if (name.empty()) name = in.Has("rope_scaling") ? "rope_scaling" : "rope_parameters";
  for (const std::string& member : in.Members(name)) {
    in.Require(member != kFullAttention && member != kSlidingAttention,
               absl::StrCat("\"", name, "\" has \"", member,
                            "\", but this family's layer types cannot differ there"));
  }
  const std::string section = name + ".";
  const RopeType type =
      in.Lookup(section + (in.Has(section + "rope_type") ? "rope_type" : "type"), keys.types);
  const ops::RopeOptions rope{
      .rotary_dim = ReadRotaryDim(in, section, head_dim, keys.may_be_partial),
      .theta =
          in.Positive(section + "rope_theta", in.Positive(keys.theta_key, keys.default_theta))};
  switch (type) {
    case RopeType::kLinear:
      return [rope, factor = in.Positive(section + "factor")](int64_t /*length*/) {
        return ops::LinearRope(rope, factor);
      };
    case RopeType::kLlama3:
      return [rope, options = ReadLlama3Rope(in, section)](int64_t /*length*/) {
        return ops::Llama3Rope(rope, options);
      };
    case RopeType::kYarn:
      in.Require(rope.theta > 1, "YaRN needs a \"rope_theta\" above 1");
      return [rope, options = ReadYarn(in, section)](int64_t /*length*/) {
        return ops::YarnRope(rope, options);
      };
    case RopeType::kLongRope:
      return [rope, options = ReadLongRope(in, section, (rope.rotary_dim + 1) / 2)](
                 int64_t length) { return ops::LongRope(rope, options, length); };
    case RopeType::kDefault: break;
  }
  return [rope](int64_t /*length*/) { return ops::DefaultRope(rope); };
}

}  // namespace tessera
