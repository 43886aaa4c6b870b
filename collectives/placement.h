// Which device and how many threads each rank gets.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tessera/collectives/world.h"
#include "tessera/tensor/device.h"

namespace tessera {

struct PlacementOptions {
  std::optional<DeviceKind> kind;  // If unset: CUDA when every rank has a GPU, and else the CPU.
  int threads = 0;                 // If 0: this rank's share of the cores that it may run on.
  DeviceOptions device;
};

struct Placement {
  std::shared_ptr<Device> device;
  std::string why_not_cuda;  // Set if the kind was left open and the CPU was chosen.
};

// All ranks call this together, and all get the same kind of device or the same failure.
absl::StatusOr<Placement> OpenDevice(World& world, PlacementOptions options = {});

// Gives each rank one of the GPUs that it sees, which are listed by an identity that is the same in
// all processes. Returns indices into those lists, or names two ranks that would have to share.
absl::StatusOr<std::vector<int>> AssignGpus(const std::vector<std::vector<std::string>>& visible);

}  // namespace tessera
