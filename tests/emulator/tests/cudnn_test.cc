#include <cmath>
#include <numeric>
#include <random>

#include "tessera/tensor/cuda/cudnn_library.h"
#include "tessera/tensor/dtype.h"
#include "tessera/tests/emulator/tests/fixture.h"

namespace tessera::emulator {
namespace {

using cuda::AttentionGraph;

// Query, key and value are columns of one tensor, whose last 8 columns belong to none of them.
AttentionGraph JoinedGraph(int64_t batch, int64_t length, int64_t heads, int64_t key_heads,
                           int64_t head_dim) {
  const int64_t stride = (heads + 2 * key_heads) * head_dim + 8;
  return {batch,  length, length,           heads, key_heads, head_dim, stride,
          stride, stride, heads * head_dim, 0.3F};
}

struct AttentionResults {
  std::vector<float> output;
  std::vector<float> log_sum_exp;
  std::vector<float> gradient;  // Joined. NaN where nothing is written.
};

// NaNs must be in the same places.
double RelativeDistance(const std::vector<float>& actual, const std::vector<float>& expected) {
  double difference = 0;
  double size = 0;
  for (size_t at = 0; at < expected.size(); ++at) {
    if (std::isnan(actual[at]) && std::isnan(expected[at])) continue;
    difference += std::pow(actual[at] - expected[at], 2);
    size += std::pow(expected[at], 2);
  }
  return std::sqrt(difference / size);
}

class CudnnTest : public EmulatorTest {
 protected:
  std::vector<BFloat16> Random(int64_t count) {
    std::vector<BFloat16> values(count);
    for (BFloat16& value : values) value = BFloat16(std::normal_distribution<float>()(random_));
    return values;
  }

  void MakeOperands(const AttentionGraph& graph) {
    graph_ = graph;
    input_ = Random(graph.batch * std::max(graph.queries, graph.keys) * graph.query_stride);
    output_gradient_ = Random(graph.batch * graph.queries * graph.output_stride);
    key_column_ = graph.heads * graph.head_dim;
    value_column_ = key_column_ + graph.key_value_heads * graph.head_dim;
    const BFloat16* input = Upload(input_);
    auto* gradient = Fresh<BFloat16>(input_.size());
    pointers_ = {input,
                 input + key_column_,
                 input + value_column_,
                 Fresh<BFloat16>(output_gradient_.size()),
                 Fresh(graph.batch * graph.heads * graph.queries),
                 Upload(output_gradient_),
                 gradient,
                 gradient + key_column_,
                 gradient + value_column_};
    if (!graph.has_documents) return;
    const int64_t stride = graph.query_ends_stride();
    query_ends_.resize(graph.batch * stride);
    for (int64_t i = 0; i < std::ssize(query_ends_); ++i) {
      query_ends_[i] = RoundUp(i % stride + 1, 7 + 60 * (i / stride)) - graph.keys + graph.queries;
    }
    pointers_.query_ends = Upload(query_ends_);
  }

  void RunPlan(bool backward, void* workspace = nullptr) {
    graph_.backward = backward;
    const auto plan = cudnn_->Compile(graph_).value();
    plan->Run(pointers_, workspace != nullptr ? workspace : Fresh<char>(plan->workspace_bytes()));
  }

  AttentionResults RunBoth() {
    RunPlan(/*backward=*/false);
    RunPlan(/*backward=*/true);
    const auto download = [&](const void* data, size_t count) {
      const std::vector<BFloat16> values = Download(static_cast<const BFloat16*>(data), count);
      return std::vector<float>(values.begin(), values.end());
    };
    return {download(pointers_.output, output_gradient_.size()),
            Download(pointers_.log_sum_exp, graph_.batch * graph_.heads * graph_.queries),
            download(pointers_.query_gradient, input_.size())};
  }

  // By the definition, one query at a time.
  AttentionResults Expected() const {
    const AttentionGraph& graph = graph_;
    const std::vector<float> input(input_.begin(), input_.end());
    const std::vector<float> upstream(output_gradient_.begin(), output_gradient_.end());
    AttentionResults results = {
        std::vector<float>(upstream.size()), {}, std::vector<float>(input.size(), NAN)};
    const auto add = [&](float& sum, double term) { sum = (std::isnan(sum) ? 0 : sum) + term; };
    const auto dot = [&](const float* a, const float* b) {
      return std::inner_product(a, a + graph.head_dim, b, 0.0);
    };
    for (int64_t row = 0; row < graph.batch * graph.heads * graph.queries; ++row) {
      const int64_t position = row % graph.queries;
      const int64_t head = row / graph.queries % graph.heads;
      const int64_t sequence = row / graph.queries / graph.heads;
      const int64_t token = sequence * graph.queries + position;
      const int64_t query = token * graph.query_stride + head * graph.head_dim;
      const int64_t output = token * graph.output_stride + head * graph.head_dim;
      const auto start = [&](int64_t key) {
        return (sequence * graph.keys + key) * graph.key_stride +
               head * graph.key_value_heads / graph.heads * graph.head_dim;
      };
      std::vector<double> powers(graph.keys);
      std::vector<double> slopes(graph.keys);
      std::vector<double> cap_slopes(graph.keys, 1);
      for (int64_t key = 0; key < graph.keys; ++key) {
        const int64_t age = position + graph.keys - graph.queries - key;
        if (graph.causal && (age < 0 || (graph.window > 0 && age >= graph.window))) continue;
        if (graph.has_documents &&
            position >= query_ends_[sequence * graph.query_ends_stride() + key])
          continue;
        double score = graph.scale * dot(&input[query], &input[start(key) + key_column_]);
        if (graph.softcap > 0) {
          cap_slopes[key] = std::pow(std::cosh(score / graph.softcap), -2);
          score = graph.softcap * std::tanh(score / graph.softcap);
        }
        powers[key] = std::exp(score);
        slopes[key] = dot(&upstream[output], &input[start(key) + value_column_]);
      }
      const double total = std::reduce(powers.begin(), powers.end());
      const double mean =
          std::inner_product(powers.begin(), powers.end(), slopes.begin(), 0.0) / total;
      results.log_sum_exp.push_back(std::log(total));
      for (int64_t key = 0; key < graph.keys; ++key) {
        const double probability = powers[key] / total;
        const double slope = graph.scale * cap_slopes[key] * probability * (slopes[key] - mean);
        for (int64_t element = 0, at = start(key); element < graph.head_dim; ++element, ++at) {
          results.output[output + element] += probability * input[at + value_column_];
          add(results.gradient[query + element], slope * input[at + key_column_]);
          add(results.gradient[at + key_column_], slope * input[query + element]);
          add(results.gradient[at + value_column_], probability * upstream[output + element]);
        }
      }
    }
    return results;
  }

  std::unique_ptr<cuda::Cudnn> cudnn_ = cuda::Cudnn::Open(stream_).value();
  std::minstd_rand random_;
  AttentionGraph graph_;
  cuda::AttentionPointers pointers_;
  std::vector<BFloat16> input_;
  std::vector<BFloat16> output_gradient_;
  std::vector<int32_t> query_ends_;
  int64_t key_column_ = 0;
  int64_t value_column_ = 0;
};

TEST_F(CudnnTest, FollowsTheDefinitionAndWritesOnlyItsOwnColumns) {
  std::vector<AttentionGraph> graphs(7, JoinedGraph(2, 70, 4, 2, 8));
  graphs[1].window = 5;
  graphs[2].window = 9;  // With so few queries, none sees the first keys.
  graphs[2].queries = 20;
  graphs[3].causal = false;
  graphs[3].keys = 11;
  graphs[6] = graphs[2];
  graphs[4].softcap = graphs[6].softcap = 1;
  graphs[5].has_documents = graphs[6].has_documents = true;
  ResetCallCounts();
  for (const AttentionGraph& graph : graphs) {
    MakeOperands(graph);
    const AttentionResults actual = RunBoth();
    const AttentionResults expected = Expected();
    EXPECT_LT(RelativeDistance(actual.output, expected.output), 3e-3);
    EXPECT_LT(RelativeDistance(actual.log_sum_exp, expected.log_sum_exp), 1e-6);
    EXPECT_LT(RelativeDistance(actual.gradient, expected.gradient), 4e-3);
  }
  EXPECT_EQ(CountCalls().fused_attentions, 14);
}

TEST_F(CudnnTest, BackwardIsBitwiseReproducibleOnlyIfDeterministic) {
  MakeOperands(JoinedGraph(1, 32, 2, 2, 16));
  EXPECT_GT(RelativeDistance(RunBoth().gradient, RunBoth().gradient), 0);
  graph_.deterministic = true;
  EXPECT_EQ(RelativeDistance(RunBoth().gradient, RunBoth().gradient), 0);
}

TEST_F(CudnnTest, RefusesWhatAnH100Refuses) {
  const AttentionGraph accepted = JoinedGraph(1, 16, 4, 2, 256);
  EXPECT_TRUE(cudnn_->Compile(accepted).ok());
  std::vector<AttentionGraph> graphs(4, accepted);
  graphs[0].queries = 17;
  graphs[1].causal = false;
  graphs[1].window = 4;
  graphs[2].value_stride += 4;
  graphs[3].output_stride -= 8;
  graphs.insert(graphs.end(), {JoinedGraph(1, 16, 4, 2, 12), JoinedGraph(1, 16, 4, 2, 264),
                               JoinedGraph(1, 1, 4, 2, 8), JoinedGraph(1, 16, 4, 3, 8),
                               JoinedGraph(0, 16, 4, 2, 8)});
  for (AttentionGraph graph : graphs) {
    EXPECT_EQ(cudnn_->Compile(graph).ok(), graph.keys == 1);  // That one has a forward.
    graph.backward = true;
    EXPECT_FALSE(cudnn_->Compile(graph).ok());
  }
}

TEST_F(CudnnTest, WorkspacesAreThoseOfAnH100) {
  const auto bytes = [&](AttentionGraph graph, bool deterministic) {
    graph.backward = true;
    graph.deterministic = deterministic;
    return cudnn_->Compile(graph).value()->workspace_bytes();
  };
  EXPECT_EQ(cudnn_->Compile(JoinedGraph(2, 200, 4, 2, 8)).value()->workspace_bytes(), 256);
  EXPECT_EQ(bytes(JoinedGraph(2, 200, 4, 2, 80), false), 1030656);
  EXPECT_EQ(bytes(JoinedGraph(3, 13, 3, 3, 64), false), 30676);
  EXPECT_EQ(bytes(JoinedGraph(1, 8192, 32, 8, 128), false), 269484288);
  EXPECT_EQ(bytes(JoinedGraph(2, 333, 4, 2, 128), true), 3734176);
  EXPECT_EQ(bytes(JoinedGraph(1, 16384, 12, 2, 128), true), 6543900928);
  EXPECT_EQ(bytes(JoinedGraph(32, 1024, 12, 12, 64), true), 806879488);
  AttentionGraph last_queries = JoinedGraph(2, 300, 4, 2, 64);
  last_queries.queries = 40;
  EXPECT_EQ(bytes(last_queries, false), 697856);
  EXPECT_EQ(bytes(last_queries, true), 1009152);
}

TEST_F(CudnnTest, TheWorkspaceIsWholeAlignedAndOverwritten) {
  MakeOperands(JoinedGraph(1, 256, 1, 1, 8));
  constexpr int kFloats = 64 + 256 * 9;
  float* workspace = Upload(std::vector<float>(kFloats));
  EXPECT_DEATH(RunPlan(true, workspace + 4), "not aligned to 256");
  EXPECT_DEATH(RunPlan(true, workspace + 64), "workspace ends 256 bytes past");
  RunPlan(true, workspace);
  EXPECT_THAT(Download(workspace, 1), Each(IsNan()));
  EXPECT_THAT(Download(workspace + kFloats - 1, 1), Each(IsNan()));
}

TEST_F(CudnnTest, OperandsAreAlignedWholeAndApartFromWhatIsWritten) {
  MakeOperands(JoinedGraph(1, 4, 1, 1, 8));
  const auto* input = static_cast<const BFloat16*>(pointers_.query);
  pointers_.key_gradient = const_cast<BFloat16*>(input + value_column_);
  EXPECT_DEATH(RunPlan(true), "dK overlaps attention's value");
  pointers_.key = input + 4;
  EXPECT_DEATH(RunPlan(false), "key is not aligned to 16");
  pointers_.key = input + graph_.key_stride;
  EXPECT_DEATH(RunPlan(false), "key ends 16 bytes past");
}

TEST_F(CudnnTest, ADocumentMaskIsWholeAndLeavesEachQueryAKey) {
  AttentionGraph graph = JoinedGraph(1, 8, 1, 1, 8);
  graph.has_documents = true;
  MakeOperands(graph);
  pointers_.query_ends += 4;
  EXPECT_DEATH(RunPlan(false), "document mask ends 16 bytes past");
  pointers_.query_ends = Upload(std::vector<int32_t>(128, 7));
  EXPECT_DEATH(RunBoth(), "leaves a query no key");
  graph_.has_documents = false;
  EXPECT_DEATH(RunPlan(false), "its graph has no documents");
}

TEST_F(CudnnTest, APlanMustNotOutliveItsHandle) {
  const auto plan = cudnn_->Compile(JoinedGraph(1, 4, 1, 1, 8));
  EXPECT_DEATH(cudnn_ = nullptr, "outlives its handle");
}

TEST_F(CudnnTest, InjectedFaultsMakeItUnavailableOrWrong) {
  MakeOperands(JoinedGraph(1, 16, 2, 1, 8));
  const auto with = [](const char* names, auto body) {
    const ScopedFaults faults(names);
    return body();
  };
  const auto compile = [&] { return cudnn_->Compile(graph_); };
  const auto run = [&] { return RunBoth(); };
  EXPECT_EQ(with("no-cudnn", [&] { return cuda::Cudnn::Open(stream_); }).status().message(),
            "cannot load libcudnn.so.9");
  EXPECT_FALSE(with("cudnn-refuses", compile).ok());
  EXPECT_EQ(with("cudnn-greedy", compile).value()->workspace_bytes(), 1024 * kGiB);
  const AttentionResults right = RunBoth();
  EXPECT_NEAR(RelativeDistance(with("wrong-attention-forward", run).output, right.output), 0.1,
              0.01);
  const AttentionResults wrong = with("wrong-attention-backward", run);
  EXPECT_EQ(wrong.output, right.output);
  EXPECT_NEAR(RelativeDistance(wrong.gradient, right.gradient), 0.1, 0.01);
}

}  // namespace
}  // namespace tessera::emulator
