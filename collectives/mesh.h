#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <tuple>
#include <vector>

#include "tessera/collectives/communicator.h"
#include "tessera/collectives/world.h"
#include "tessera/tensor/device.h"

namespace tessera {

class Mesh;

namespace internal {
// Each kind of collective has a stream, so that it can overlap with the others.
enum class Traffic : uint8_t {
  kParameters,  // And whatever else is on `Mesh::stream()`.
  kReplicas,    // HSDP's all-reduce.
  kActivations,
};

// The process group of `size` ranks that lie `stride` apart. Connects on first use, which all ranks
// do together.
Communicator& GroupOf(Mesh& mesh, int size, int stride, Traffic traffic = Traffic::kParameters);
std::deque<Stream>& StreamsOf(Mesh& mesh);
}  // namespace internal

struct MeshOptions {
  // Replicas of the model, as in HSDP. The ranks of one replica are adjacent.
  int replicas = 1;
  // The longest single message on the CPU.
  int64_t piece_bytes = kMiB;
  // The ranks that split each sequence, and those that split each layer; see runtime/parallel.h.
  int context = 1;
  int tensor = 1;
  // The adjacent ranks over which a layer's experts are placed, whatever their other coordinates.
  int expert = 1;
  // The tensors of a collective that have fewer bytes than this for each rank are copied into one
  // NCCL call. If unset, it is 1 MiB for GPUs that reach over more than 8 ranks, and otherwise 0.
  std::optional<int64_t> coalesce_below;
};

// A (replicas, shards, context, tensor) mesh of the job's devices, like PyTorch's `DeviceMesh`. The
// last dimension is the innermost, so tensor-parallel ranks are adjacent. It owns the streams that
// run collectives. All ranks create and destroy their meshes together. Of two meshes on GPUs, one
// must be idle.
class Mesh {
 public:
  static absl::StatusOr<std::shared_ptr<Mesh>> Create(std::shared_ptr<World> world,
                                                      std::shared_ptr<Device> device,
                                                      MeshOptions options = {});

  World& world() const { return *world_; }
  Device& device() const { return *device_; }
  const MeshOptions& options() const { return options_; }
  // Runs the collectives of these process groups in program order, but for the last three.
  Stream& stream() { return streams_.front(); }

  // Ranks that differ only in their context and tensor coordinates take the same samples.
  int data_rank() const { return world_->rank() / (options_.context * options_.tensor); }
  int data_ranks() const { return world_->size() / (options_.context * options_.tensor); }

  Communicator& all() { return Group(world_->size(), 1); }
  // The ranks over which one replica is sharded, or one tensor-parallel slice of it. They include
  // the context-parallel ranks.
  Communicator& shards() {
    return Group(world_->size() / (options_.replicas * options_.tensor), options_.tensor);
  }
  // The ranks that hold the same shard. HSDP's own all-reduce has another group and stream.
  Communicator& replicas() { return Group(options_.replicas, world_->size() / options_.replicas); }
  // The block of `size` adjacent ranks that contains this one. `size` divides the number of ranks.
  Communicator& Neighbours(int size) { return Group(size, 1); }
  Communicator& context() {
    return Group(options_.context, options_.tensor, Traffic::kActivations);
  }
  Communicator& tensor() { return Group(options_.tensor, 1, Traffic::kActivations); }
  Communicator& expert() { return Group(options_.expert, 1, Traffic::kActivations); }

 private:
  using Traffic = internal::Traffic;
  friend Communicator& internal::GroupOf(Mesh& mesh, int size, int stride, Traffic traffic);
  friend std::deque<Stream>& internal::StreamsOf(Mesh& mesh);

  struct Route {
    Stream* stream = nullptr;
    std::shared_ptr<internal::Coalescer> coalescer;
  };

  Mesh(std::shared_ptr<World> world, std::shared_ptr<Device> device, MeshOptions options);

  void CreateStreams();
  Communicator& Group(int size, int stride, Traffic traffic = Traffic::kParameters);
  absl::StatusOr<Communicator*> Connect(int size, int stride, Traffic traffic);
  absl::StatusOr<std::unique_ptr<Transport>> NewTransport(std::vector<int> members, int rank);

  std::shared_ptr<World> world_;
  std::shared_ptr<Device> device_;
  MeshOptions options_;
  std::deque<Stream> streams_;
  std::map<Traffic, Route> routes_;
  std::map<std::tuple<int, int, Traffic>, std::unique_ptr<Communicator>> groups_;
};

}  // namespace tessera
