#pragma once

#include "tessera/collectives/mesh.h"
#include "tessera/runtime/sharding/options.h"

namespace tessera {

// What a group of parameters is told when it is made. The mesh outlives it.
struct GroupSetup {
  Name name;
  ShardingOptions options;  // With the group's own overrides applied.
  Mesh& mesh;

  Device& device() const { return mesh.device(); }
  Stream& compute() const { return device().compute(); }
  Stream& communication() const { return mesh.stream(); }

  // Stage 0 is one shard with every rank as a replica.
  Communicator& shards() const {
    return options.zero_stage == 0 ? mesh.Neighbours(1) : mesh.shards();
  }
  Communicator& replicas() const { return options.zero_stage == 0 ? mesh.all() : mesh.replicas(); }

  bool offloads() const { return options.offload != Offload::kNone; }
  MemoryTag Tag(MemoryCategory category) const { return {.category = category, .owner = name}; }
};

}  // namespace tessera
