// The real cuDNN, with no GPU, compiles each kind of graph that Tessera can ask it for.
#include <dlfcn.h>

#include <set>

#include "gmock/gmock.h"
#include "nlohmann/json.hpp"
#include "tessera/tensor/cuda/convolution_plan.h"
#include "tessera/tensor/cuda/cudnn_library.h"
#include "tessera/tensor/cuda/fused_attention_check.h"

namespace tessera::testing {
namespace {

using kernels::AttentionProblem;

struct DescribedGpu {
  std::string name;
  int compute_capability;
  int multiprocessors;
  int shared_bytes;
  int l2_mib;
  int64_t widest_head;
};

std::string PropertiesOf(const DescribedGpu& gpu) {
  return nlohmann::json{{"deviceName", gpu.name},
                        {"deviceVer", 10 * gpu.compute_capability},
                        {"multiProcessorCount", gpu.multiprocessors},
                        {"maxSharedMemoryPerBlockOptin", gpu.shared_bytes},
                        {"l2CacheSize", gpu.l2_mib * kMiB},
                        {"totalGlobalMem", 80 * kGiB},
                        {"maxSharedMemoryPerBlock", 48 * kKiB},
                        {"reservedSharedMemoryPerBlock", kKiB},
                        {"oversizedSharedMemoryPerBlock", 0},
                        {"warpSize", 32},
                        {"maxCtasPerSM", 32},
                        {"maxThreadsPerBlock", 1024},
                        {"maxThreadsPerSM", 2048},
                        {"maxRegistersPerSM", 65536},
                        {"regsPerBlock", 65536},
                        {"maxBlockSize", {1024, 1024, 64}},
                        {"maxGridSize", {INT32_MAX, 65535, 65535}},
                        {"smClockRateKHz", 1980000},
                        {"memClockRateKHz", 2619000},
                        {"supportCoopLaunch", 1},
                        {"driverVer", CUDART_VERSION},
                        {"isTccDriver", 0},
                        {"pciDeviceId", 0},
                        {"cudaDeviceId", 0}}
      .dump();
}

AttentionProblem Causal(int64_t batch, int64_t length, int64_t heads, int64_t key_value_heads,
                        int64_t head_dim) {
  return {batch, length, length, heads, key_value_heads, head_dim, 0, 0, 0, 0.1F};
}

// Forward, and backward in both modes. Query, key and value are side by side if their lengths
// allow.
std::vector<cuda::AttentionCall> CallsOf(const AttentionProblem& p, bool has_documents = false) {
  cuda::AttentionCall call{.problem = p, .has_documents = has_documents};
  const bool joined = p.length == p.key_length && p.heads > 1;
  call.query_stride = (p.heads + (joined ? 2 * p.key_value_heads : 0)) * p.head_dim;
  call.key_stride = call.value_stride = joined ? call.query_stride : p.key_value_heads * p.head_dim;
  std::vector<cuda::AttentionCall> calls(3, call);
  calls[1].backward = calls[2].backward = calls[2].deterministic = true;
  return calls;
}

class RealCudnn : public ::testing::TestWithParam<DescribedGpu> {
 protected:
  void SetUp() override {
    ASSERT_NE(dlopen(TESSERA_MOCK_DRIVER, RTLD_NOW), nullptr) << dlerror();
    auto cudnn =
        cuda::Cudnn::OpenDescribed(PropertiesOf(GetParam()), GetParam().compute_capability);
    ASSERT_EQ(cudnn.status(), absl::OkStatus());
    cudnn_ = *std::move(cudnn);
  }

  // Of a plan with many different graphs, it takes the first and the last.
  void ExpectToFit(const cuda::FusedAttentionPlan& plan) {
    for (const cuda::FusedRound* round : {&plan.rounds.front(), &plan.rounds.back()}) {
      const cuda::AttentionGraph& g = round->graph;
      if (!compiled_.insert(g).second) continue;
      SCOPED_TRACE(absl::StrCat(g.batch, " x ", g.queries, " x ", g.keys, ", ", g.heads, "/",
                                g.key_value_heads, " heads of ", g.head_dim, ", window ", g.window,
                                ", softcap ", g.softcap, g.has_documents ? ", documents" : "",
                                g.causal ? ", causal" : "", g.backward ? ", backward" : "",
                                g.deterministic ? ", deterministic" : ""));
      const auto compiled = cudnn_->Compile(g);
      EXPECT_EQ(compiled.status(), absl::OkStatus());
      if (!compiled.ok()) continue;
      EXPECT_LE((*compiled)->workspace_bytes(), cuda::CudnnWorkspaceBound(g));
      EXPECT_LE(cuda::CudnnWorkspaceBound(g), plan.cudnn.bytes);
    }
  }

  // Tessera asks for these too, and then runs the backward on the tiled kernel.
  static bool IsKnownToRefuse(const cuda::AttentionCall& call) {
    const std::string& gpu = GetParam().name;
    return call.problem.softcap > 0 && call.backward &&
           (gpu == "A100" || (gpu == "B200" && call.deterministic));
  }

  void ExpectFused(const AttentionProblem& p, bool has_documents = false) {
    EXPECT_EQ(cuda::WhyNotFused(p, kBFloat16), "");
    for (const cuda::AttentionCall& call : CallsOf(p, has_documents)) {
      const cuda::FusedAttentionPlan plan(call);
      if (IsKnownToRefuse(call)) {
        EXPECT_FALSE(cudnn_->Compile(plan.rounds.front().graph).ok());
      } else {
        ExpectToFit(plan);
      }
    }
  }

  void ExpectFusedAndChecked(const AttentionProblem& p, bool has_documents) {
    ExpectFused(p, has_documents);
    for (const cuda::AttentionCall& call : CallsOf(p, has_documents)) {
      if (IsKnownToRefuse(call)) continue;
      const bool splits_groups = cuda::FusedAttentionPlan(call).splits_groups;
      ExpectToFit(cuda::SmallPlan(cuda::SmallCallLike(call), splits_groups));
    }
  }

  bool RefusesBackward(const AttentionProblem& p) {
    return !cudnn_->Compile(cuda::FusedAttentionPlan(CallsOf(p)[1]).rounds[0].graph).ok();
  }

  // Every pass in both dtypes, with the graph of its first-use check.
  void ExpectConvolved(const kernels::ConvolutionProblem& p) {
    using enum kernels::ConvolutionPass;
    for (const DType dtype : {kFloat32, kBFloat16}) {
      for (const auto pass : {kForward, kInputGradient, kWeightGradient}) {
        const kernels::ConvolutionGraph whole{p, pass, dtype};
        for (const kernels::ConvolutionGraph& g : {whole, cuda::SmallConvolutionLike(whole)}) {
          SCOPED_TRACE(absl::StrCat(g.problem.inputs, " to ", g.problem.outputs, " channels in ",
                                    NameOf(dtype), ", pass ", static_cast<int>(pass)));
          const auto compiled = cudnn_->Compile(g, cuda::CudnnConvolutionLayout(g).cudnn.bytes);
          EXPECT_EQ(compiled.ok(), cuda::SuitsCudnn(g)) << compiled.status();
        }
      }
    }
  }

  std::unique_ptr<cuda::Cudnn> cudnn_;

 private:
  std::set<cuda::AttentionGraph> compiled_;
};

// Together they cover rounds split by sample, by query group, and within a query group.
TEST_P(RealCudnn, TakesTheBenchmarksWorkloads) {
  ExpectFused(Causal(8, 1024, 12, 2, 128));
  ExpectFused(Causal(2, 4096, 12, 2, 128));
  ExpectFused(Causal(1, 16384, 12, 2, 128));
  ExpectFused(Causal(32, 1024, 12, 12, 64));
  ExpectFused(Causal(1, 8192, 32, 8, 128));
}

TEST_P(RealCudnn, TakesRoundsOfQueriesWithAndWithoutAWindow) {
  AttentionProblem p = Causal(1, 100'001, 4, 2, 128);
  ExpectFused(p);
  p.window = 4096;
  ExpectFused(p);
}

TEST_P(RealCudnn, TakesOtherMasksAndLengths) {
  AttentionProblem p = Causal(3, 197, 1, 1, 64);
  p.key_length = 33333;
  ExpectFused(p);
  p.causal = false;
  p.key_length = 77;
  ExpectFused(p);
}

TEST_P(RealCudnn, TakesASoftCapAndDocumentsWithAWindow) {
  AttentionProblem p = Causal(2, 4099, 8, 4, GetParam().widest_head);
  p.window = 1024;
  p.softcap = 50;
  ExpectFused(p, /*has_documents=*/true);
}

TEST_P(RealCudnn, TakesPackedDocuments) {
  ExpectFused(Causal(2, 1024, 9, 3, 64), /*has_documents=*/true);
}

TEST_P(RealCudnn, NeedsRoundsOfScoresExceptOnBlackwell) {
  const cuda::AttentionCall call = CallsOf(Causal(1, 8192, 32, 8, 128))[2];
  const cuda::FusedAttentionPlan whole = cuda::FusedAttentionPlan(call).InOneRound(call).value();
  EXPECT_EQ(cudnn_->Compile(whole.rounds[0].graph).value()->workspace_bytes() <= whole.cudnn.bytes,
            GetParam().name == "B200");
}

TEST_P(RealCudnn, TakesTheSmallestAndTheWidestHeads) {
  ExpectFused(Causal(2, 2, 2, 1, 8));
  ExpectFused(Causal(2, 333, 4, 2, GetParam().widest_head));
}

TEST_P(RealCudnn, TakesTheGraphsOfTheFirstUseCheck) {
  for (const cuda::AttentionCall& call : CallsOf(Causal(1, 1024, 12, 2, 128))) {
    for (const bool splits_groups : {false, true}) {
      ExpectToFit(cuda::SmallPlan(cuda::SmallCallLike(call), splits_groups));
    }
  }
}

TEST_P(RealCudnn, RefusesWhatTesseraDoesNotAskFor) {
  for (const AttentionProblem& p :
       {Causal(2, 64, 2, 2, 12), Causal(2, 64, 2, 2, 264), Causal(2, 1, 2, 2, 64)}) {
    EXPECT_NE(cuda::WhyNotFused(p, kBFloat16), "");
    EXPECT_TRUE(RefusesBackward(p)) << p.head_dim;
  }
  // Here Tessera tries cuDNN, and falls back if it refuses.
  EXPECT_TRUE(RefusesBackward(Causal(2, 64, 2, 2, GetParam().widest_head + 8)));
}

TEST_P(RealCudnn, TakesConvolutionsButForAWeightGradientFromBFloat16) {
  ExpectConvolved({32, 3, 64, 1, {224, 7, 2, 3}, {224, 7, 2, 3}});
  ExpectConvolved({8, 80, 512, 1, {}, {3000, 3, 1, 1}});
  ExpectConvolved({2, 6, 10, 2, {9, 3, 2, 1, 2}, {11, 2, 1, 3, 1}});
  ExpectConvolved({8, 1024, 1024, 1024, {}, {2048, 4, 1, 3}});
}

// The engines that cuDNN prefers in bf16 are the ones that copy their operands.
TEST_P(RealCudnn, FitsItsFirstChoiceOfConvolutionInThePlannedWorkspace) {
  using enum kernels::ConvolutionPass;
  for (const kernels::ConvolutionProblem& p :
       {kernels::ConvolutionProblem{32, 64, 128, 1, {56, 3, 1, 1}, {56, 3, 1, 1}},
        {32, 3, 64, 1, {224, 7, 2, 3}, {224, 7, 2, 3}}}) {
    for (const auto pass : {kForward, kInputGradient}) {
      const kernels::ConvolutionGraph g{p, pass, kBFloat16};
      const int64_t wanted = cudnn_->Compile(g, 64 * kGiB).value()->workspace_bytes();
      EXPECT_GT(wanted, kMiB);
      EXPECT_LE(wanted, cuda::CudnnConvolutionLayout(g).cudnn.bytes);
      const auto confined = cudnn_->Compile(g, wanted - 1);
      EXPECT_TRUE(!confined.ok() || (*confined)->workspace_bytes() < wanted);
    }
  }
}

TEST_P(RealCudnn, DISABLED_TakesDepthwisePatchAndDilatedConvolutions) {
  ExpectConvolved({32, 96, 96, 96, {56, 7, 1, 3}, {56, 7, 1, 3}});
  ExpectConvolved({32, 128, 128, 32, {28, 3, 2, 1}, {28, 3, 2, 1}});
  ExpectConvolved({32, 3, 768, 1, {224, 16, 16}, {224, 16, 16}});
  ExpectConvolved({32, 512, 2048, 1, {7, 1}, {7, 1}});
  ExpectConvolved({4, 64, 64, 1, {}, {16000, 2, 1, 512, 512}});
}

TEST_P(RealCudnn, DISABLED_TakesEveryHeadSize) {
  for (int64_t head_dim = 8; head_dim <= GetParam().widest_head; head_dim += 8) {
    ExpectFused(Causal(2, 333, 4, head_dim % 16 == 0 ? 4 : 2, head_dim));
  }
}

TEST_P(RealCudnn, DISABLED_TakesEveryCombinationOfWindowSoftCapAndDocuments) {
  AttentionProblem fewer_queries = Causal(3, 197, 1, 1, 64);
  fewer_queries.key_length = 3333;
  for (AttentionProblem p : {Causal(2, 4099, 8, 4, GetParam().widest_head), fewer_queries}) {
    for (int features = 1; features < 8; ++features) {
      p.window = (features & 1) != 0 ? 1024 : 0;
      p.softcap = (features & 2) != 0 ? 50 : 0;
      ExpectFusedAndChecked(p, /*has_documents=*/(features & 4) != 0);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, RealCudnn,
                         ::testing::Values(DescribedGpu{"A100", 80, 108, 166912, 40, 128},
                                           DescribedGpu{"H100", 90, 132, 232448, 50, 256},
                                           DescribedGpu{"B200", 100, 148, 232448, 126, 128}),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace tessera::testing
