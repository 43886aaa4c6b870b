#pragma once

#include <map>
#include <memory>
#include <utility>

#include "tessera/collectives/communicator.h"
#include "tessera/collectives/world.h"
#include "tessera/tensor/device.h"

namespace tessera {

class Mesh;

namespace internal {
// The process group of `size` ranks that lie `stride` apart, on the mesh's `stream()`.
Communicator& GroupOf(Mesh& mesh, int size, int stride);
}  // namespace internal

struct MeshOptions {
  // Replicas of the model, as in HSDP. The ranks of one replica are adjacent.
  int replicas = 1;
  // The longest single message on the CPU.
  int64_t piece_bytes = kMiB;
  // The ranks that split each sequence, and those that split each layer; see runtime/parallel.h.
  int context = 1;
  int tensor = 1;
};

// A (replicas, shards, context, tensor) mesh of the job's devices, like PyTorch's `DeviceMesh`. The
// last dimension is the innermost, so tensor-parallel ranks are adjacent. It owns the stream that
// runs collectives. All ranks create and destroy their meshes together. Of two meshes on GPUs, one
// must be idle.
class Mesh {
 public:
  static absl::StatusOr<std::shared_ptr<Mesh>> Create(std::shared_ptr<World> world,
                                                      std::shared_ptr<Device> device,
                                                      MeshOptions options = {});

  World& world() const { return *world_; }
  Device& device() const { return *device_; }
  const MeshOptions& options() const { return options_; }
  // Runs the collectives of all process groups in program order, so that they cannot deadlock.
  Stream& stream() { return stream_; }

  // Ranks that differ only in their context and tensor coordinates take the same samples.
  int data_rank() const { return world_->rank() / (options_.context * options_.tensor); }
  int data_ranks() const { return world_->size() / (options_.context * options_.tensor); }

  Communicator& all() { return Group(world_->size(), 1); }
  // The ranks over which one replica is sharded, or one tensor-parallel slice of it. They include
  // the context-parallel ranks.
  Communicator& shards() {
    return Group(world_->size() / (options_.replicas * options_.tensor), options_.tensor);
  }
  // The ranks that hold the same shard.
  Communicator& replicas() { return Group(options_.replicas, world_->size() / options_.replicas); }
  // The block of `size` adjacent ranks that contains this one. `size` divides the number of ranks.
  Communicator& Neighbours(int size) { return Group(size, 1); }
  Communicator& context() { return Group(options_.context, options_.tensor); }
  Communicator& tensor() { return Group(options_.tensor, 1); }

 private:
  friend Communicator& internal::GroupOf(Mesh& mesh, int size, int stride);

  Mesh(std::shared_ptr<World> world, std::shared_ptr<Device> device, MeshOptions options);

  // The process group of `size` ranks that lie `stride` apart. Connects on first use, which all
  // ranks do together.
  Communicator& Group(int size, int stride);
  absl::Status Connect(int size, int stride);

  std::shared_ptr<World> world_;
  std::shared_ptr<Device> device_;
  MeshOptions options_;
  Stream stream_;
  std::map<std::pair<int, int>, std::unique_ptr<Communicator>> groups_;
};

}  // namespace tessera
