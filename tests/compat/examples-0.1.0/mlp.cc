// A regression MLP, with the training loop written out:  mpirun -n 3 mlp
#include <cstdio>

#include "tessera/tessera.h"

using namespace tessera;

class Mlp : public Layer<Variable(Variable)> {
 public:
  Linear hidden{Child("hidden"), {.inputs = 4, .outputs = 64}};
  Linear output{Child("output"), {.inputs = 64, .outputs = 1}};

 private:
  Variable Forward(const Variable& x) override { return output(ops::Tanh(hidden(x))); }
};

void Train(const std::shared_ptr<Mesh>& mesh) {
  Mlp model;  // Shapes only: each rank fills its own slice.
  Sharding sharding(mesh);
  sharding.FullyShard(model.hidden);
  sharding.FullyShard(model);
  AdamW optimizer(model.Parameters(), {.lr = 1e-2, .clip = 1.0});

  const int rank = mesh->world().rank();
  const int ranks = mesh->world().size();
  constexpr int64_t kBatch = 64;
  const int64_t first = kBatch * rank / ranks;
  const int64_t count = kBatch * (rank + 1) / ranks - first;

  for (int step = 1; step <= 100; ++step) {
    // Random values are keyed by sample, so the batch is the same on any number of ranks.
    const RandomScope random({.step = step, .first_sample = first});
    const Variable x = ops::RandN(mesh->device(), {count, 4});
    const Variable y = ops::Sum(ops::Sin(x), 1, /*keep=*/true);
    ops::MseLoss(model(x), y).Backward();
    const StepReport report = optimizer.Step().Wait();
    if (rank == 0) std::printf("{\"step\": %d, \"loss\": %.9g}\n", step, report.loss);
  }
}

int main() {
  const auto mesh = JoinMesh();
  if (!mesh.ok()) {
    PrintError(std::string(mesh.status().message()));
    return kExitRefused;
  }
  (*mesh)->world().Guard([&] { Train(*mesh); });
}
