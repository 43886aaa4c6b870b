// A mixture-of-experts transformer that learns to continue arithmetic sequences:
//
//   mpirun -n 3 moe train --steps 200 --experts 6
//
// Each sequence goes to one expert, so ranks leave different experts unused. The choice is read on
// the host, to skip them; that is also why `plan` cannot see through this model.
#include <algorithm>

#include "tessera/tessera.h"

using namespace tessera;

constexpr int64_t kVocabulary = 17;
constexpr int64_t kLength = 8;
constexpr int64_t kWidth = 24;

// Sample i counts from i in strides of 1, 2 or 3. Its first few targets are masked.
class Sequences : public DataSource {
 public:
  int64_t size() const override { return 255; }
  std::vector<Field> fields() const override {
    return {{"tokens", {kLength}, kInt32}, {"targets", {kLength}, kInt32}};
  }
  absl::Status Read(int64_t i, std::span<void* const> outputs) const override {
    const auto token = [&](int64_t t) { return (i + t * (1 + i % 3)) % kVocabulary; };
    for (int64_t t = 0; t < kLength; ++t) {
      static_cast<int32_t*>(outputs[0])[t] = token(t);
      static_cast<int32_t*>(outputs[1])[t] = t <= i % 5 ? -1 : token(t + 1);
    }
    return absl::OkStatus();
  }
};

class Expert : public Layer<Variable(Variable)> {
 public:
  using Layer::Layer;

 private:
  Variable Forward(const Variable& x) override { return down_(ops::Gelu(up_(x))); }

  Linear up_{Child("up"), {kWidth, 2 * kWidth}};
  Linear down_{Child("down"), {2 * kWidth, kWidth}};
};

// Returns its output, and each sequence's router z-loss.
class MoeBlock : public Layer<std::pair<Variable, Variable>(Variable)> {
 public:
  MoeBlock(const Place& place, int64_t experts)
      : Layer(place), router_(Child("router"), {kWidth, experts}) {
    for (int64_t i = 0; i < experts; ++i) experts_.Add();
  }

 private:
  std::pair<Variable, Variable> Forward(const Variable& input) override {
    Variable x =
        input + output_(ops::CausalAttention(query_key_value_(norm1_(input)), {.head_dim = 8}));
    const Variable normalized = norm2_(x);
    const Variable scores = router_(ops::Narrow(normalized, 1, 0, 1));  // By the first token.
    const auto [gate, choice] = ops::TopK(ops::Softmax(scores), 1);
    const std::vector<int64_t> chosen = ToIntegers(choice.tensor());
    for (size_t i = 0; i < experts_.size(); ++i) {
      if (std::ranges::count(chosen, i) == 0) continue;
      x = x + experts_[i](normalized) * ops::Where(ops::Eq(choice, i), gate, 0);
    }
    return {x, ops::Pow(ops::Log(ops::Sum(ops::Exp(scores), -1)), 2)};
  }

  RmsNorm norm1_{Child("norm1"), kWidth};
  Linear query_key_value_{Child("query_key_value"), {kWidth, 3 * kWidth}};
  Linear output_{Child("output"), {kWidth, kWidth}};
  RmsNorm norm2_{Child("norm2"), kWidth};
  Linear router_;
  ModuleList<Expert> experts_{Child("experts")};
};

class Moe : public Model {
 public:
  explicit Moe(int64_t experts) {
    for (int i = 0; i < 2; ++i) blocks_.Add(experts);
  }
  std::vector<Module*> blocks() override { return blocks_.children(); }

 private:
  Loss Forward(const Batch& batch) override {
    // The auxiliary term counts once for each target, so that it is a sum like the loss.
    const Variable targets = ops::Sum(ops::Ge(batch["targets"], 0), 1, /*keep=*/true);
    Variable x = embedding_(batch["tokens"]) + positions_;
    Variable auxiliary = Tensor::Full(x.device(), {}, kFloat32, 0);
    for (MoeBlock& block : blocks_) {
      const auto [output, z_loss] = block(x);
      x = output;
      auxiliary = auxiliary + ops::Sum(z_loss * targets);
    }
    const Loss loss = ops::CrossEntropy(head_(x), batch["targets"]);
    return {loss.sum + 0.01 * auxiliary, loss.weight, {{"z_loss", auxiliary.tensor()}}};
  }

  Embedding embedding_{Child("embedding"), {kVocabulary, kWidth}};
  Parameter positions_ = AddParameter("positions", {kLength, kWidth}, Init::Normal(0.1F));
  ModuleList<MoeBlock> blocks_{Child("blocks")};
  Linear head_{Child("head"), {kWidth, kVocabulary}};
};

int main(int argc, char** argv) {
  int64_t experts = 6;
  return Main(
      argc, argv,
      {.flags = {CountFlag("experts", "In each block", experts, 1, 64)}, .open = [&](Purpose) {
         return Task{.model = [&](auto&) { return std::make_unique<Moe>(experts); },
                     .data = std::make_shared<Sequences>(),
                     .lr = 1e-2};
       }});
}
