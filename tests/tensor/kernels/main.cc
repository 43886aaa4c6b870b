// With --every_instruction_set, the suite runs once for each set of vector kernels that this CPU
// can execute, rather than for the best alone.
#include <cstdio>
#include <string_view>
#include <vector>

#include "gtest/gtest.h"
#include "hwy/targets.h"

namespace {

class InstructionSets : public testing::EmptyTestEventListener {
 public:
  InstructionSets() {
    // The build leaves these out, so they would only repeat the portable code.
    std::erase_if(targets_, [](int64_t target) { return (target & (HWY_SSSE3 | HWY_SSE4)) != 0; });
  }

  int count() const { return static_cast<int>(targets_.size()); }

  void OnTestIterationStart(const testing::UnitTest& /*suite*/, int iteration) override {
    std::printf("Vector kernels: %s\n", hwy::TargetName(targets_[iteration]));
    hwy::SetSupportedTargetsForTest(targets_[iteration]);
  }

 private:
  std::vector<int64_t> targets_ = hwy::SupportedAndGeneratedTargets();
};

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (argc > 1 && std::string_view(argv[1]) == "--every_instruction_set") {
    auto* sets = new InstructionSets;  // GoogleTest takes it over.
    GTEST_FLAG_SET(repeat, sets->count());
    testing::UnitTest::GetInstance()->listeners().Append(sets);
  }
  return RUN_ALL_TESTS();
}
