#pragma once

#include <span>

namespace tessera {

// A model that needs no folder. Its weights start random.
struct Preset {
  const char* name;
  double learning_rate;  // A default for training from scratch.
  // Set for those added after 0.1.0, whose names a user's model folder may already have.
  bool yields_to_folder;
  const char* config;  // As in a config.json.
};

std::span<const Preset> Presets();

}  // namespace tessera
