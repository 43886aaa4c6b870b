#pragma once

#include <vector>

#include "tessera/runtime/optim/optimizer.h"
#include "tessera/tensor/kernels/optimizer.h"

namespace tessera {

// An update as the built-in optimizers' kernels take it.
inline std::vector<kernels::UpdateItem> ItemsOf(const StepUpdate& update) {
  std::vector<kernels::UpdateItem> items;
  items.reserve(update.shards.size());
  for (const ShardUpdate& shard : update.shards) {
    const auto moment = [&](size_t i) {
      return i < shard.moments.size() ? shard.moments[i] : Tensor();
    };
    items.push_back({shard.master, shard.gradient, moment(0), moment(1), shard.copy, shard.index,
                     shard.lr, shard.weight_decay});
  }
  return items;
}

}  // namespace tessera
