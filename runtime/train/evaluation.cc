#include "tessera/runtime/train/evaluation.h"

#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "tessera/autograd/random_scope.h"
#include "tessera/runtime/loss_totals.h"
#include "tessera/tensor/status.h"
#include "tessera/tensor/transfer.h"

namespace tessera {
namespace {

Evaluation MeansOverRanks(World& world, const LossTotals& totals) {
  std::string own(totals.words().bytes(), '\0');
  DownloadBytes(totals.words(), own.data());
  std::vector<int64_t> sums(LossTotals::kMostWords);
  std::vector<int64_t> part(sums.size());
  for (const std::string& bytes : world.AllGather("the evaluation's loss", own)) {
    std::memcpy(part.data(), bytes.data(), bytes.size());
    std::ranges::transform(sums, part, sums.begin(), std::plus());
  }
  kernels::StepTotals step{};
  std::memcpy(&step, sums.data(), sizeof step);
  Evaluation means = LossTotals::Means(totals.metric_names(), sums);
  means["loss"] = kernels::Decide(step, /*clip=*/0).loss;
  return means;
}

}  // namespace

absl::StatusOr<std::optional<Evaluation>> Evaluate(Mesh& mesh, Model& model, const DataSource& data,
                                                   int64_t micro_batch, uint64_t seed,
                                                   const std::function<bool()>& gives_up) {
  const NoGrad no_grad;
  const absl::Cleanup restore = [&model, was = model.training()] { model.set_training(was); };
  model.set_training(false);

  const bool dry = mesh.device().traits().dry;
  const int64_t round = micro_batch * mesh.data_ranks();
  MicroBatchRunner runner(mesh, data, std::identity(), round, micro_batch);
  LossTotals totals(mesh);
  int64_t reserved_before = -1;
  for (int64_t position = 0; position < data.size(); position += round) {
    // Once a round has left the allocator as it was, a plan learns nothing more until the last.
    const int64_t reserved = mesh.device().memory().reserved_bytes;
    if (dry && std::exchange(reserved_before, reserved) == reserved) {
      position = (data.size() - 1) / round * round;
    }
    const int64_t count = std::min(round, data.size() - position);
    int64_t given_up = gives_up() ? 1 : 0;
    mesh.world().TakeLargest("the next samples of an evaluation", {&given_up, 1});
    if (given_up != 0) return std::nullopt;
    TESSERA_RETURN_IF_ERROR(mesh.world().Agree(runner.Stage(position, count)));
    runner.Run([&](const Batch& batch, const Pass& pass, bool /*last*/) {
      const RandomScope random({.seed = seed, .step = -1, .first_sample = position + pass.first});
      totals.Add(model(batch), pass.count > 0);
    });
  }
  return dry ? Evaluation() : MeansOverRanks(mesh.world(), totals);
}

}  // namespace tessera
