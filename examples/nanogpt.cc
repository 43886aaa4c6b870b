// A small modded-nanogpt: rotary attention with QK-norm, squared ReLU, norms without weights, skips
// from the embedding and from the first half of the blocks to the second, and capped logits.
//
//   mpirun -n 3 nanogpt train --data my.txt [--shampoo]
//
// The blocks' matrices take Muon, or the rule in shampoo.h, and the rest AdamW at rates of its own.
#include "shampoo.h"
#include "tessera/tessera.h"

using namespace tessera;

constexpr int64_t kVocabulary = 256, kLength = 32, kWidth = 48, kHeadDim = 16, kBlocks = 4;

Variable Rms(const Variable& x) { return x * ops::Rsqrt(ops::Mean(x * x, -1, true) + 1e-6); }

class Block : public Layer<Variable(Variable, Variable, Tensor)> {
 public:
  using Layer::Layer;

 private:
  Variable Forward(const Variable& input, const Variable& embedded, const Tensor& rope) override {
    Variable x = ops::Narrow(mix_, 0, 0, 1) * input + ops::Narrow(mix_, 0, 1, 1) * embedded;
    const Variable h = Rms(x);
    const auto heads = [&](const Variable& y) {
      return ops::Rope(ops::Reshape(Rms(ops::Reshape(y, {-1, kHeadDim})), y.shape()), rope);
    };
    x = x + out_(ops::CausalAttention(heads(q_(h)), heads(k_(h)), v_(h), {.head_dim = kHeadDim}));
    return x + down_(ops::Pow(ops::Relu(up_(Rms(x))), 2));
  }

  Parameter mix_ = AddParameter("mix", {2}, Init::Constant(0.5F));
  Linear q_{Child("q"), {kWidth, kWidth, /*bias=*/false}};
  Linear k_{Child("k"), {kWidth, kWidth, false}};
  Linear v_{Child("v"), {kWidth, kWidth, false}};
  Linear out_{Child("out"), {kWidth, kWidth, false}};
  Linear up_{Child("up"), {kWidth, 4 * kWidth, false}};
  Linear down_{Child("down"), {4 * kWidth, kWidth, false}};
};

class Gpt : public Model {
 public:
  Gpt() {
    for (int i = 0; i < kBlocks; ++i) blocks_.Add();
  }
  std::vector<Module*> blocks() override { return blocks_.children(); }

 private:
  Loss Forward(const Batch& batch) override {
    const Variable embedded = Rms(embedding_(batch["tokens"]));
    if (!rope_) {
      rope_ = ops::RopeTable(embedded.device(), ops::DefaultRope({kHeadDim}).frequencies, kLength);
    }
    std::vector<Variable> outputs;
    Variable x = embedded;
    for (int i = 0; i < kBlocks; ++i) {
      const int partner = kBlocks - 1 - i;
      if (partner < i) x = x + ops::Narrow(skips_, 0, partner, 1) * outputs[partner];
      x = outputs.emplace_back(blocks_[i](x, embedded, rope_));
    }
    return head_(Rms(x), batch["targets"]);
  }

  Embedding embedding_{Child("embedding"), {kVocabulary, kWidth, Init::Normal(0.1F)}};
  Parameter skips_ = AddParameter("skips", {kBlocks / 2}, Init::Constant(1));
  ModuleList<Block> blocks_{Child("blocks")};
  OutputHead head_{Child("head"), embedding_.weight(), /*tied=*/false, {.softcap = 15}};
  Tensor rope_;
};

// One step, with one gradient norm, applies all the rules.
std::unique_ptr<Optimizer> NewOptimizer(Model& model, const AdamWOptions& options, bool shampoo) {
  ParameterSet matrices{.rule = std::make_shared<optim::Muon>()};
  if (shampoo) matrices.rule = std::make_shared<Shampoo>();
  ParameterSet embeddings{.lr_scale = 2, .weight_decay = 0};
  ParameterSet scalars;
  for (const Parameter& each : model.Parameters()) {
    ParameterSet& set = each.name().starts_with("blocks.") ? matrices : embeddings;
    (each.shape().rank() == 2 ? set : scalars).parameters.push_back(each);
  }
  return std::make_unique<AdamW>(std::vector{matrices, embeddings, scalars}, options);
}

int main(int argc, char** argv) {
  std::vector<std::string> files;
  bool shampoo = false;
  const auto open = [&](Purpose) -> absl::StatusOr<Task> {
    TESSERA_ASSIGN_OR_RETURN(const auto data, OpenTokens(files, {kLength, kVocabulary}));
    return Task{.model = [](auto&) { return std::make_unique<Gpt>(); },
                .data = data,
                .lr = 5e-3,
                .optimizer =
                    [&](Model& model, const AdamWOptions& options) {
                      return NewOptimizer(model, options, shampoo);
                    }};
  };
  return Main(argc, argv,
              {{FilesFlag("data", "Text files", files),
                SwitchFlag("shampoo", "Take Shampoo in place of Muon", shampoo)},
               open});
}
