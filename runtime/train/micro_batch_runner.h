#pragma once

#include <functional>
#include <vector>

#include "tessera/collectives/mesh.h"
#include "tessera/runtime/data/batch_loader.h"
#include "tessera/runtime/data/sample_order.h"

namespace tessera {

// Deals the samples of global batches out to this rank, as micro-batches on its device.
class MicroBatchRunner {
 public:
  // Gets the micro-batch, its place in the batch, and whether it is the last. Where the pass has no
  // samples, the micro-batch is a stand-in that lets this rank take part in the collectives.
  using Body = std::function<void(const Batch&, const Pass&, bool last)>;

  MicroBatchRunner(const Mesh& mesh, const DataSource& source, SampleOrder order, int64_t batch,
                   int64_t micro_batch);

  // Reads this rank's share of the `count` samples from `position` in the order; at most a batch.
  absl::Status Stage(int64_t position, int64_t count);
  void Run(const Body& body);

 private:
  const World& world_;
  SampleOrder order_;
  int64_t micro_batch_;
  BatchLoader loader_;
  std::vector<Pass> passes_;
};

}  // namespace tessera
