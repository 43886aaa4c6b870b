// RoPE's keys in config.json. transformers 4 writes "rope_theta" and "rope_scaling"; version 5 puts
// everything into "rope_parameters".
#pragma once

#include <string>

#include "tessera/models/decoder/config.h"
#include "tessera/models/hub/config_reader.h"

namespace tessera {

enum class RopeType : uint8_t { kDefault, kLinear, kLlama3, kYarn, kLongRope };

struct RopeKeys {
  // The object that holds the type and its parameters. If empty, whichever of the two the file has.
  std::string section;
  std::string theta_key = "rope_theta";  // Read if the section has no "rope_theta".
  double default_theta = 10000;
  bool may_be_partial = false;  // Whether the family applies "partial_rotary_factor".
  ConfigReader::Table<RopeType> types = {{"default", RopeType::kDefault},
                                         {"linear", RopeType::kLinear},
                                         {"llama3", RopeType::kLlama3},
                                         {"yarn", RopeType::kYarn},
                                         {"longrope", RopeType::kLongRope}};
};

// Call the rule only if the reader has found no error.
RopeRule ReadRope(ConfigReader& in, int64_t head_dim, const RopeKeys& keys = {});

}  // namespace tessera
