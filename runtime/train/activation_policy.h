#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tessera/autograd/module.h"

namespace tessera {

enum class Recompute : uint8_t { kNone, kSelective, kFull };

// What a model's blocks do with the activations that backward needs.
struct ActivationPolicy {
  Recompute recompute = Recompute::kNone;
  std::optional<int64_t> recomputed_blocks;  // Counted from the first; all if unset.
  bool offload = false;

  void ApplyTo(const std::vector<Module*>& blocks) const {
    for (int64_t i = 0; i < std::ssize(blocks); ++i) {
      const Recompute mode =
          i < recomputed_blocks.value_or(INT64_MAX) ? recompute : Recompute::kNone;
      blocks[i]->set_recompute(mode == Recompute::kFull);
      if (mode == Recompute::kSelective) blocks[i]->set_selective_recompute(true);
      if (offload) blocks[i]->set_offload_activations(true);
    }
  }
};

}  // namespace tessera
