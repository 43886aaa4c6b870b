#pragma once

#include <map>
#include <memory>
#include <utility>

#include "tessera/collectives/communicator.h"
#include "tessera/collectives/world.h"
#include "tessera/tensor/device.h"

namespace tessera {

struct MeshOptions {
  // Replicas of the model, as in HSDP. Rank r holds shard r % (ranks / replicas), so the ranks of
  // one replica are adjacent.
  int replicas = 1;
  // The longest single message on the CPU.
  int64_t piece_bytes = kMiB;
};

// A (replicas, shards) mesh of the job's devices, like PyTorch's `DeviceMesh`. It owns the one
// stream that runs every collective in program order, which keeps several communicators from
// deadlocking. All ranks create and destroy their meshes together. Of two meshes on GPUs, one must
// be idle.
class Mesh {
 public:
  static absl::StatusOr<std::shared_ptr<Mesh>> Create(std::shared_ptr<World> world,
                                                      std::shared_ptr<Device> device,
                                                      MeshOptions options = {});

  World& world() const { return *world_; }
  Device& device() const { return *device_; }
  Stream& stream() { return stream_; }

  Communicator& all() { return Group(world_->size(), 1); }
  // The ranks over which one replica is sharded.
  Communicator& shards() { return Group(world_->size() / options_.replicas, 1); }
  // The ranks that hold the same shard.
  Communicator& replicas() { return Group(options_.replicas, world_->size() / options_.replicas); }
  // The block of `size` adjacent ranks that contains this one. `size` divides the number of ranks.
  Communicator& Neighbours(int size) { return Group(size, 1); }

 private:
  Mesh(std::shared_ptr<World> world, std::shared_ptr<Device> device, MeshOptions options);

  // The process group of `size` ranks that lie `stride` apart. Connects on first use, which all
  // ranks do together.
  Communicator& Group(int size, int stride);
  absl::StatusOr<std::unique_ptr<Communicator>> Connect(int size, int stride);

  std::shared_ptr<World> world_;
  std::shared_ptr<Device> device_;
  MeshOptions options_;
  Stream stream_;
  std::map<std::pair<int, int>, std::unique_ptr<Communicator>> groups_;
};

}  // namespace tessera
