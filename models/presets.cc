#include "tessera/models/presets.h"

#include <array>

namespace tessera {
namespace {

constexpr std::array kPresets = {
#include "presets.inc"
};

}  // namespace

std::span<const Preset> Presets() { return kPresets; }

}  // namespace tessera
