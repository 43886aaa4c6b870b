#include "tessera/runtime/train/metrics.h"

#include "gmock/gmock.h"

namespace tessera::testing {
namespace {

using ::testing::EndsWith;

TEST(Metrics, AreWrittenAsInTheFirstRelease) {
  const StepMetrics metrics{.step = 3,
                            .loss = 2,
                            .grad_norm = NAN,
                            .lr = 1e-5,
                            .peak_bytes = 100000,
                            .own = {{"loss", 0.5}, {"say \"a\"", 1}},
                            .evaluation = {{"loss", 4}}};
  EXPECT_EQ(metrics.ToJson(),
            R"({"step": 3, "loss": 2, "grad_norm": null, "lr": 1e-05, "step_s": 0, )"
            R"("tokens_per_s": 0, "peak_bytes": 100000, "reserved_bytes": 0, "max_rss_bytes": 0, )"
            R"("eval_loss": 4, "model_loss": 0.5, "say \"a\"": 1})"
            "\n");
}

TEST(Metrics, OfAModelWinOverThoseThatTesseraHasGainedSince) {
  const StepMetrics metrics{.step = 1, .own = {{"mine", 1}}, .later = {{"mine", 2}, {"new", 3}}};
  EXPECT_THAT(metrics.ToJson(), EndsWith(R"("max_rss_bytes": 0, "mine": 1, "new": 3})"
                                         "\n"));
}

}  // namespace
}  // namespace tessera::testing
