#pragma once

#include <map>
#include <memory>
#include <utility>

#include "tessera/collectives/communicator.h"
#include "tessera/collectives/world.h"
#include "tessera/tensor/device.h"

namespace tessera {

struct MeshOptions {
  // Copies of the model. Rank r holds shard r % (ranks / replicas), so a copy's ranks are
  // neighbours.
  int replicas = 1;
  // The longest single message on the CPU.
  int64_t piece_bytes = kMiB;
};

// This rank's device among those of the whole job, arranged as replicas by shards. It owns the one
// stream that takes every collective in program order, which is what keeps several communicators
// from deadlocking. All ranks make and destroy their meshes together. Of two meshes on GPUs, one
// must be idle.
class Mesh {
 public:
  static absl::StatusOr<std::shared_ptr<Mesh>> Create(std::shared_ptr<World> world,
                                                      std::shared_ptr<Device> device,
                                                      MeshOptions options = {});

  World& world() const { return *world_; }
  Device& device() const { return *device_; }
  Stream& stream() { return stream_; }

  Communicator& all() { return Group(world_->size(), 1); }
  // The ranks that hold one copy between them.
  Communicator& shards() { return Group(world_->size() / options_.replicas, 1); }
  // The ranks that hold the same shard.
  Communicator& replicas() { return Group(options_.replicas, world_->size() / options_.replicas); }
  // The run of `size` neighbouring ranks that this one is in. `size` divides the number of ranks.
  Communicator& Neighbours(int size) { return Group(size, 1); }

 private:
  Mesh(std::shared_ptr<World> world, std::shared_ptr<Device> device, MeshOptions options);

  // `size` ranks that lie `stride` apart. Connects on first use, which all ranks do together.
  Communicator& Group(int size, int stride);
  absl::StatusOr<std::unique_ptr<Communicator>> Connect(int size, int stride);

  std::shared_ptr<World> world_;
  std::shared_ptr<Device> device_;
  MeshOptions options_;
  Stream stream_;
  std::map<std::pair<int, int>, std::unique_ptr<Communicator>> groups_;
};

}  // namespace tessera
