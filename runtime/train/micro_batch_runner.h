#pragma once

#include <functional>
#include <vector>

#include "tessera/collectives/mesh.h"
#include "tessera/runtime/data/batch_loader.h"
#include "tessera/runtime/data/mixture.h"
#include "tessera/runtime/data/sample_order.h"

namespace tessera {

// Splits this rank's share of a global batch into micro-batches on its device, for gradient
// accumulation.
class MicroBatchRunner {
 public:
  // Gets the micro-batch, its place in the batch, and whether it is the last. A rank with no
  // samples left gets a padding sample, so that it still takes part in the collectives.
  using Body = std::function<void(const Batch&, const Pass&, bool last)>;

  MicroBatchRunner(const Mesh& mesh, const DataSource& source, OrderOfSamples order, int64_t batch,
                   int64_t micro_batch);

  // Reads this rank's share of the `count` samples from `position` in the order; at most a batch.
  absl::Status Stage(int64_t position, int64_t count);
  void Run(const Body& body);

 private:
  const Mesh& mesh_;
  OrderOfSamples order_;
  int64_t micro_batch_;
  BatchLoader loader_;
  std::vector<Pass> micro_batches_;
};

}  // namespace tessera
