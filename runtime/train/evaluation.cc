#include "tessera/runtime/train/evaluation.h"

#include <algorithm>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "tessera/runtime/loss_totals.h"
#include "tessera/tensor/transfer.h"

namespace tessera {

absl::StatusOr<double> Evaluate(Mesh& mesh, Model& model, const DataSource& data,
                                int64_t micro_batch) {
  const NoGrad no_grad;
  const absl::Cleanup restore = [&model, was = model.training()] { model.set_training(was); };
  model.set_training(false);

  const int64_t round = micro_batch * mesh.world().size();
  PassRunner runner(mesh, data, SampleOrder(data.size(), std::nullopt), round, micro_batch);
  const LossTotals totals(mesh.device());
  for (int64_t position = 0; position < data.size(); position += round) {
    TESSERA_RETURN_IF_ERROR(runner.Stage(position, std::min(round, data.size() - position)));
    runner.Run([&](const Batch& batch, const Pass& pass, bool /*last*/) {
      const Loss loss = model(batch);
      if (pass.count > 0) totals.Add(loss.sum.tensor(), loss.weight);
    });
  }

  kernels::StepTotals sum{};
  std::string own(sizeof sum, '\0');
  DownloadBytes(totals.tensor(), own.data());
  for (const std::string& bytes : mesh.world().AllGather("the evaluation's loss", own)) {
    kernels::StepTotals part{};
    std::memcpy(&part, bytes.data(), sizeof part);
    sum.loss.Add(part.loss);
    sum.weight.Add(part.weight);
  }
  return kernels::StepDecision::From(sum, /*clip=*/0).loss;
}

}  // namespace tessera
