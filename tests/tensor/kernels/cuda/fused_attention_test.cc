#include "gmock/gmock.h"
#include "tessera/tensor/cuda/context.h"
#include "tessera/tensor/cuda/fused_attention_check.h"
#include "tessera/tensor/cuda/fused_attention_rounds.h"
#include "tessera/tensor/launch.h"
#include "tessera/tests/support/test_device.h"

namespace tessera::testing {
namespace {

using kernels::AttentionProblem;

cuda::AttentionCall DeterministicBackward(const AttentionProblem& p) {
  return {.problem = p,
          .backward = true,
          .deterministic = true,
          .query_stride = (p.heads + 1) * p.head_dim,
          .key_stride = (p.key_value_heads + 2) * p.head_dim,
          .value_stride = p.key_value_heads * p.head_dim};
}

TEST(FusedAttentionPlanTest, RoundsCoverEachQueryOnceInABoundedWorkspace) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const auto draw = [&](int which, int64_t most) -> int64_t {
      return 1 + kernels::Mix(seed, which) % most;
    };
    const int64_t length = 1 + draw(0, int64_t{1} << draw(1, 17));
    const int64_t key_value_heads = draw(2, 4);
    AttentionProblem p{draw(3, 5),      length, length, key_value_heads * draw(4, 7),
                       key_value_heads, 128};
    p.window = seed % 3 == 0 ? draw(5, length) : 0;
    SCOPED_TRACE(seed);
    const cuda::FusedAttentionPlan plan(DeterministicBackward(p));
    int64_t next = 0;
    for (const cuda::FusedRound& round : plan.rounds) {
      const cuda::AttentionGraph& g = round.graph;
      ASSERT_EQ((round.first_sample * p.heads + round.first_head) * length + round.first_query,
                next);
      ASSERT_GT(g.queries, 1);
      ASSERT_LE(2 * g.batch * g.heads * g.queries * g.keys, 2 * kGiB);
      next += g.batch * g.heads * g.queries;
    }
    EXPECT_EQ(next, p.batch * p.heads * length);
    EXPECT_LT(plan.bytes(), 3 * kGiB);
  }
}

struct WithContext {
  std::function<void(const KernelContext&)> body;
  void RunOnCuda(const KernelContext& context) const { body(context); }
  void RunOnCpu(const KernelContext& /*context*/) const {}
  TESSERA_OPERANDS()
  static constexpr const char* kName = "WithContext";
};

class FusedRoundsTest : public DeviceTest {
 protected:
  void SetUp() override {
    if (TestDeviceKind() != DeviceKind::kCuda) GTEST_SKIP() << "needs TESSERA_TEST_DEVICE=cuda";
  }

  // The length is odd, so that most rounds find their log-sum-exp misaligned.
  void ExpectAsTiled(const AttentionProblem& p, double heads_in_round, size_t rounds,
                     bool has_documents = false) {
    cuda::AttentionCall call = DeterministicBackward(p);
    call.has_documents = has_documents;
    const auto head_scores =
        static_cast<double>(RoundUp(p.length, 128) * RoundUp(p.key_length, 128));
    const cuda::FusedAttentionPlan plan(call, static_cast<int64_t>(heads_in_round * head_scores));
    EXPECT_EQ(plan.rounds.size(), rounds);
    const auto compare = [&](const KernelContext& context) {
      const auto cudnn = cuda::Cudnn::Open(cuda::StreamOf(context));
      if (!cudnn.ok()) GTEST_SKIP() << cudnn.status();
      std::map<cuda::AttentionGraph, std::unique_ptr<cuda::Cudnn::AttentionPlan>> compiled;
      const auto run = [&](const cuda::AttentionCall& filled) {
        cuda::RunRounds(context, filled, plan, [&](const auto& graph, const auto& pointers) {
          if (!compiled.contains(graph)) compiled[graph] = (*cudnn)->Compile(graph).value();
          compiled[graph]->Run(pointers, plan.cudnn.Within(filled.workspace));
        });
      };
      EXPECT_EQ(cuda::CompareWithTiled(context, call, plan.bytes(), run), absl::OkStatus());
    };
    Launch(device().compute(), WithContext{compare});
  }
};

TEST_F(FusedRoundsTest, OfSamples) { ExpectAsTiled({3, 37, 37, 2, 1, 64}, 5, 2); }

TEST_F(FusedRoundsTest, OfQueryGroups) { ExpectAsTiled({2, 37, 37, 6, 3, 64}, 5, 4); }

TEST_F(FusedRoundsTest, OfSomeHeadsOfAQueryGroup) { ExpectAsTiled({2, 37, 37, 6, 2, 64}, 2, 8); }

TEST_F(FusedRoundsTest, OfQueries) {
  AttentionProblem p{1, 259, 300, 2, 1, 64};
  p.scale = 0.5F;
  ExpectAsTiled(p, 0.4, 6);
  p.window = 30;
  ExpectAsTiled(p, 0.3, 6);
  p.window = 0;
  p.causal = false;
  ExpectAsTiled(p, 0.7, 4);
}

TEST_F(FusedRoundsTest, WithASoftCapAndDocuments) {
  AttentionProblem p{3, 37, 37, 2, 1, 64};
  p.softcap = 2;
  ExpectAsTiled(p, 5, 2, /*has_documents=*/true);
  p = {2, 259, 300, 2, 1, 64};
  p.softcap = 2;
  ExpectAsTiled(p, 0.4, 12, /*has_documents=*/true);
  p.window = 30;
  ExpectAsTiled(p, 0.3, 12, /*has_documents=*/true);
}

}  // namespace
}  // namespace tessera::testing
