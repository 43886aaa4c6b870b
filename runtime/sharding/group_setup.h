#pragma once

#include "tessera/collectives/mesh.h"
#include "tessera/runtime/sharding/options.h"

namespace tessera {

// The configuration of one parameter group. The mesh must outlive it.
struct GroupSetup {
  Name name;
  ShardingOptions options;  // With the group's own overrides applied.
  Mesh& mesh;
  int dimension = 0;  // Along which its parameters are sharded.
  // Whether the tensor-parallel ranks hold different slices of its parameters. If not, those ranks
  // are shards like any others, so their gradients are summed once and counted once.
  bool is_sliced = false;

  Device& device() const { return mesh.device(); }
  Stream& compute() const { return device().compute(); }
  Stream& communication() const { return mesh.stream(); }

  // The distance between the ranks that hold the same slice, and their number.
  int stride() const { return is_sliced ? mesh.options().tensor : 1; }
  int ranks() const { return mesh.world().size() / stride(); }
  Communicator& neighbours(int count) const { return internal::GroupOf(mesh, count, stride()); }
  // ZeRO stage 0 is one shard with every rank as a replica.
  Communicator& shards() const {
    return neighbours(options.zero_stage == 0 ? 1 : ranks() / mesh.options().replicas);
  }
  Communicator& replicas() const {
    return options.zero_stage == 0 ? neighbours(ranks()) : mesh.replicas();
  }

  bool offloads() const { return options.offload != Offload::kNone; }
  MemoryTag Tag(MemoryCategory category) const { return {.category = category, .owner = name}; }
};

}  // namespace tessera
