#pragma once

#include <span>

namespace tessera {

// A model that needs no folder. Its weights start random.
struct Preset {
  const char* name;
  double learning_rate;  // A default for training from scratch.
  const char* config;    // As in a config.json.
};

std::span<const Preset> Presets();

}  // namespace tessera
