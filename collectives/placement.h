// Which device and how many threads each rank gets.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tessera/collectives/mesh.h"
#include "tessera/collectives/world.h"
#include "tessera/tensor/device.h"

namespace tessera {

struct PlacementOptions {
  std::optional<DeviceKind> kind;  // If unset: CUDA when every rank has a GPU, and else the CPU.
  int threads = 0;                 // If 0: this rank's share of the cores that it may run on.
  DeviceOptions device;
  // Makes one thread the default on the CPU. A rank's share of the cores depends on the number of
  // ranks, and sums are rounded differently when more threads split them.
  bool reproducible = false;
};

struct Placement {
  std::shared_ptr<Device> device;
  int ranks_on_host = 1;
  std::string why_not_cuda;  // Set if the kind was left open and the CPU was chosen.
};

// All ranks call this together, and all get the same kind of device or the same failure.
absl::StatusOr<Placement> OpenDevice(World& world, PlacementOptions options = {});

// Joins the world, opens this rank's device and makes a mesh of them: a program's first call.
absl::StatusOr<std::shared_ptr<Mesh>> JoinMesh(PlacementOptions placement = {},
                                               MeshOptions mesh = {});

}  // namespace tessera
