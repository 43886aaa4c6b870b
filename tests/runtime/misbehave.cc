// A job in which rank 1 does what its argument says. tests/command/test_no_hang.py watches it end.
#include <unistd.h>

#include <string>

#include "tessera/autograd/layers/linear.h"
#include "tessera/autograd/loss.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/reduce.h"
#include "tessera/collectives/mesh.h"
#include "tessera/collectives/placement.h"
#include "tessera/runtime/optim/sgd.h"
#include "tessera/runtime/sharding.h"
#include "tessera/tensor/error.h"

namespace tessera {
namespace {

void Train(const std::shared_ptr<World>& world, const std::string& fault) {
  const auto commits = [&](const char* name) { return world->rank() == 1 && fault == name; };
  world->set_timeout(fault == "stall" ? 2 : 100);
  const auto mesh = Mesh::Create(world, OpenDevice(*world).value().device).value();
  Module model;
  Linear left(model.Child("left"), {.inputs = 4, .outputs = 4});
  Linear right(model.Child("right"), {.inputs = 4, .outputs = commits("other-model") ? 5 : 4});
  Sharding sharding(mesh);
  sharding.FullyShard(left);
  sharding.FullyShard(right);
  Sgd optimizer(model.Parameters(), {});

  for (int step = 0; step < 5; ++step) {
    const Variable x = Tensor::Full(mesh->device(), {1, 4}, kFloat32, 1);
    const bool now = step == 2;
    if (now && commits("leave")) return;
    const Loss loss{ops::Sum(now && commits("other-group") ? right(x) : left(x))};
    if (now && commits("throw")) Throw("the sample is corrupt");
    while (now && commits("stall")) pause();
    loss.Backward();
    optimizer.Step().Wait();
  }
}

}  // namespace
}  // namespace tessera

int main(int argc, char** argv) {
  const auto world = tessera::World::Join().value();
  world->Guard([&] { tessera::Train(world, argc > 1 ? argv[1] : ""); });
}
