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

  Device& device() const { return mesh.device(); }
  Stream& compute() const { return device().compute(); }
  Stream& communication() const { return mesh.stream(); }

  // ZeRO stage 0 is one shard with every rank as a replica.
  Communicator& shards() const {
    return options.zero_stage == 0 ? mesh.Neighbours(1) : mesh.shards();
  }
  Communicator& replicas() const { return options.zero_stage == 0 ? mesh.all() : mesh.replicas(); }

  bool offloads() const { return options.offload != Offload::kNone; }
  MemoryTag Tag(MemoryCategory category) const { return {.category = category, .owner = name}; }
};

}  // namespace tessera
