// The `main` of suites that run on several ranks. Every rank runs every test.
#include <iostream>

#include "gtest/gtest.h"
#include "tessera/tests/support/job.h"

namespace tessera::testing {
namespace {

std::shared_ptr<World> joined;

// Ranks other than the first print only their failures.
class FailurePrinter : public ::testing::EmptyTestEventListener {
  void OnTestPartResult(const ::testing::TestPartResult& result) override {
    if (result.failed()) std::cerr << "rank " << joined->rank() << ": " << result;
  }
};

}  // namespace

const std::shared_ptr<World>& TestWorld() { return joined; }

}  // namespace tessera::testing

int main(int argc, char** argv) {
  using tessera::testing::joined;
  testing::InitGoogleTest(&argc, argv);
  joined = tessera::World::Join().value();
  joined->set_timeout(120);
  if (joined->rank() != 0) {
    testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
    delete listeners.Release(listeners.default_result_printer());
    listeners.Append(new tessera::testing::FailurePrinter);
  }
  const int status = RUN_ALL_TESTS();
  joined.reset();
  return status;
}
