#include "tessera/runtime/train/micro_batch_runner.h"

#include <algorithm>

namespace tessera {

MicroBatchRunner::MicroBatchRunner(const Mesh& mesh, const DataSource& source, OrderOfSamples order,
                                   int64_t batch, int64_t micro_batch)
    : mesh_(mesh),
      order_(std::move(order)),
      micro_batch_(std::min(micro_batch, batch)),
      loader_(source, mesh.device(),
              CeilDiv(batch, mesh.data_ranks() * micro_batch_) * micro_batch_) {}

absl::Status MicroBatchRunner::Stage(int64_t position, int64_t count) {
  micro_batches_ = PlanPasses(count, micro_batch_, mesh_.data_rank(), mesh_.data_ranks());
  std::vector<int64_t> samples;
  for (const Pass& pass : micro_batches_) {
    if (pass.count == 0) samples.push_back(order_(position));
    for (int64_t i = 0; i < pass.count; ++i) samples.push_back(order_(position + pass.first + i));
  }
  return loader_.Stage(samples);
}

void MicroBatchRunner::Run(const Body& body) {
  for (const Pass& pass : micro_batches_) {
    Batch batch = loader_.Take(std::max<int64_t>(pass.count, 1));
    batch.micro_batch = micro_batch_;
    batch.is_stand_in = pass.count == 0;
    body(batch, pass, &pass == &micro_batches_.back());
  }
}

}  // namespace tessera
