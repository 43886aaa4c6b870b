#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tessera/autograd/parameter.h"
#include "tessera/tensor/dtype.h"

namespace tessera {

enum class Offload : uint8_t {
  kNone,
  kOptimizer,  // Masters and moments are in pinned host memory, and the CPU updates them.
  kAll,        // So are the gradient shards and, in stage 3, the parameter shards.
};

struct ShardingOptions {
  DType compute_dtype = kFloat32;  // Of gathered parameters. Masters are always fp32.
  DType reduce_dtype = kFloat32;   // In which gradients travel.
  // 3 releases parameters after use. 2 keeps them gathered. 1 also keeps whole gradients. 0 shards
  // nothing.
  int zero_stage = 3;
  Offload offload = Offload::kNone;
  // Adds up the gradients of micro-batches in their global order. If micro-batch k runs in pass
  // k / ranks on rank k % ranks, the result has the same bits on any number of ranks.
  bool reproducible = false;
  uint64_t seed = 0;  // For the parameters' init rules.
};

enum class Reshard : uint8_t {
  kAuto,  // Yes, except for a model's root and its last block, with which backward begins.
  kYes,
  kNo,
  kToNeighbours,  // Backward gathers among `neighbours` ranks only, which keep a copy between them.
};

struct GroupOptions {
  Reshard reshard_after_forward = Reshard::kAuto;
  int neighbours = 0;                  // Divides the number of shards.
  std::optional<DType> compute_dtype;  // These two override the Sharding's.
  std::optional<DType> reduce_dtype;
  // Not sharded: every rank holds them whole, and their gradients are all-reduced.
  std::vector<Parameter> ignored;
};

// How far a backward pass reduces its gradients. `Optimizer::Step` does whatever is left.
enum class GradientSync : uint8_t {
  kFull,
  // For all micro-batches but the last: puts off whatever costs no memory to put off. That is the
  // all-reduce among replicas, and in stages 0 and 1 everything.
  kDeferred,
  kNone,  // No communication. Whole gradients stay allocated, in any stage.
};

}  // namespace tessera
