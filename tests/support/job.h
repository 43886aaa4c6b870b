// For suites that link `tessera_test_job`, and run under mpirun.
#pragma once

#include <functional>
#include <memory>

#include "tessera/collectives/mesh.h"
#include "tessera/collectives/world.h"
#include "tessera/tensor/stream_checker.h"

namespace tessera::testing {

const std::shared_ptr<World>& TestWorld();

struct TestMeshOptions {
  std::shared_ptr<World> world = TestWorld();
  MeshOptions mesh;
  int64_t memory_limit = 0;
  std::shared_ptr<Observer> observer = std::make_shared<StreamChecker>();
  uint64_t delay_seed = 0;  // If not zero, the CPU's streams pause at random.
};

// A mesh over a fresh device of the suite's kind.
std::shared_ptr<Mesh> NewTestMesh(const TestMeshOptions& options = {});

}  // namespace tessera::testing
