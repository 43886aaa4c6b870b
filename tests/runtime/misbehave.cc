// A job in which rank 1 does what its argument says. tests/command/test_no_hang.py watches it end.
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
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

std::atomic<bool> mpi_blocks_watchdog = false;

[[noreturn]] void Stall() {
  while (true) pause();
}

// Leaves a trap on every way out of the process.
void BlockTheExits() {
  std::atexit(Stall);
  flockfile(stdout);
  flockfile(stderr);
}

// Makes stdout and stderr a full pipe that nobody reads, with more text waiting in stdio's buffer.
void FillOutput() {
  std::array<int, 2> ends{};
  TESSERA_CHECK(pipe(ends.data()) == 0, "no pipe");
  const std::string text(fcntl(ends[1], F_GETPIPE_SZ), 'x');
  TESSERA_CHECK(write(ends[1], text.data(), text.size()) == std::ssize(text), "a short write");
  for (const int descriptor : {STDOUT_FILENO, STDERR_FILENO}) dup2(ends[1], descriptor);
  std::fputs("unflushed", stdout);
}

void Train(const std::shared_ptr<World>& world, const std::string& fault) {
  const auto commits = [&](const char* name) { return world->rank() == 1 && fault == name; };
  world->set_timeout(fault.starts_with("stall") ? 2 : 100);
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
    if (now && fault == "stall-with-locks") BlockTheExits();
    if (now && fault == "stall-in-mpi") mpi_blocks_watchdog = true;
    if (now && fault == "stall-with-full-pipes") FillOutput();
    if (now &&
        (commits("stall") || commits("stall-with-locks") || commits("stall-with-full-pipes")))
      Stall();
    loss.Backward();
    optimizer.Step().Wait();
  }
}

}  // namespace
}  // namespace tessera

// Takes the place of MPI's function, as its profiling interface allows. All parameters are
// pointers.
extern "C" int PMPI_Test(void* request, int* completed, void* status);
extern "C" int MPI_Test(void* request, int* completed, void* status) {
  if (tessera::mpi_blocks_watchdog) {
    std::array<char, 16> name{};
    pthread_getname_np(pthread_self(), name.data(), name.size());
    if (std::string(name.data()) == "watchdog") tessera::Stall();
  }
  return PMPI_Test(request, completed, status);
}

int main(int argc, char** argv) {
  const auto world = tessera::World::Join().value();
  world->Guard([&] { tessera::Train(world, argc > 1 ? argv[1] : ""); });
}
