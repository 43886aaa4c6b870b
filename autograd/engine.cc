#include <algorithm>
#include <set>

#include "tessera/autograd/loss.h"
#include "tessera/autograd/node.h"
#include "tessera/autograd/recomputation.h"
#include "tessera/autograd/seed.h"
#include "tessera/autograd/trace.h"
#include "tessera/tensor/error.h"

namespace tessera {
namespace {

thread_local std::weak_ptr<Storage> seed_storage;
thread_local int64_t seed_version = 0;

}  // namespace

bool internal::IsSeedOfBackward(const Tensor& gradient) {
  return gradient.storage() == seed_storage.lock() && gradient.storage()->version() == seed_version;
}

// One backward pass. It visits nodes, and the ends and beginnings of module calls, by descending
// sequence number.
class BackwardPass {
 public:
  explicit BackwardPass(const Loss& loss) {
    TESSERA_CHECK(loss.sum && loss.sum.tensor().elements() == 1,
                  "a loss must have one element, not ", loss.sum.tensor().Describe());
    TESSERA_CHECK(!loss.weight || (loss.weight.elements() == 1 && loss.weight.dtype() == kFloat32),
                  "a loss's weight must be one fp32 element, not ", loss.weight.Describe());
    TESSERA_CHECK(
        loss.sum.requires_gradient(),
        "the loss has no gradient: it was computed under NoGrad, or from nothing trainable");
    root_ = Node::Create("Backward", {&loss.sum}, 1, [](Gradients& g) { g.Give(0, g.Take()); });
    CollectSteps();
  }

  bool exchanges_tokens() const { return std::ranges::any_of(traces_, &Trace::exchanges_tokens); }

  // With no `seed` gradient, hooks still fire, but only the nodes that must always run do so.
  void Run(Tensor seed, const BackwardEnd& end) {
    root_->output_gradients_[0] = std::move(seed);
    const NoGrad no_grad;
    try {
      ForCalls([](const Trace::Call& call) { Fire(call, &ModuleHooks::backward_planned); });
      for (const Step& step : steps_) Take(step);
      ForCalls([&](const Trace::Call& call) { Fire(call, &ModuleHooks::backward_end, end); });
    } catch (...) {
      for (const Step& step : steps_) {
        if (step.node != nullptr) Spend(*step.node);
      }
      ForCalls([](const Trace::Call& call) {
        Fire(call, &ModuleHooks::backward_end, BackwardEnd{.failed = true});
      });
      throw;
    }
    for (Trace* trace : traces_) trace->kept_for_backward.clear();
  }

 private:
  struct Step {
    int64_t sequence_number = 0;
    Node* node = nullptr;
    const Trace::Call* call = nullptr;

    bool enters_call() const { return call != nullptr && sequence_number == call->end; }
  };

  void CollectSteps() {
    steps_.push_back({root_->sequence_number_, root_.get()});
    for (size_t i = 0; i < steps_.size(); ++i) {
      for (const Node::Input& input : steps_[i].node->inputs_) {
        Node* node = input.edge.node.get();
        if (node != nullptr && !std::exchange(node->visited_, true)) {
          steps_.push_back({node->sequence_number_, node});
        }
      }
    }
    for (const Step& step : steps_) step.node->visited_ = false;
    for (const Step& step : steps_) {
      TESSERA_CHECK(step.node->rule_ != nullptr, "backward has already run through ",
                    step.node->name_, " and freed what it saved; run forward again");
      if (step.node->trace_ != nullptr) traces_.insert(step.node->trace_.get());
    }
    TESSERA_CHECK(Trace::Current() == nullptr, "backward cannot start inside a module's forward");
    for (const Trace* trace : traces_) {
      for (const Trace::Call& call : trace->calls) {
        steps_.push_back({.sequence_number = call.begin, .call = &call});
        steps_.push_back({.sequence_number = call.end, .call = &call});
      }
    }
    std::ranges::sort(steps_, std::greater(), &Step::sequence_number);
  }

  static void Take(const Step& step) {
    if (step.node != nullptr) {
      RunNode(*step.node);
    } else if (step.enters_call()) {
      Fire(*step.call, &ModuleHooks::pre_backward);
      if (const auto recomputation = step.call->recomputation.lock()) {
        Recomputation::Replay(recomputation);
      }
    } else {
      Fire(*step.call, &ModuleHooks::post_backward);
    }
  }

  static void RunNode(Node& node) {
    if (node.always_runs_ || std::ranges::any_of(node.output_gradients_, &Tensor::operator bool)) {
      const NameScope scope(node.scope_);
      Gradients gradients(node);
      node.rule_(gradients);
      gradients.Finish();
    }
    Spend(node);
  }

  static void Spend(Node& node) {
    node.rule_ = nullptr;
    node.recompute_ = nullptr;
    std::ranges::fill(node.output_gradients_, Tensor());
  }

  template <typename Body>
  void ForCalls(Body body) const {
    for (const Step& step : steps_) {
      if (step.enters_call()) body(*step.call);
    }
  }

  template <typename Hook, typename... Arguments>
  static void Fire(const Trace::Call& call, Hook ModuleHooks::* hook,
                   const Arguments&... arguments) {
    for (const auto& installed : call.hooks) {
      const HookHandle hooks = installed.lock();
      if (hooks != nullptr && (*hooks).*hook) ((*hooks).*hook)(arguments...);
    }
  }

  std::shared_ptr<Node> root_;  // Keeps all the others, and their traces, alive.
  std::vector<Step> steps_;
  std::set<Trace*> traces_;
};

void Loss::Backward() const {
  BackwardPass pass(*this);
  Tensor seed = Tensor::Full(sum.device(), sum.shape(), sum.dtype(), 1);
  seed_storage = seed.storage();
  seed_version = seed.storage()->version();
  pass.Run(std::move(seed), {.loss = this, .counts = true});
}

// All ranks issue the same collectives. Those of activations come from the backward rules, which
// then have to run, on zeros.
void Loss::SkipBackward() const {
  BackwardPass pass(*this);
  pass.Run(
      pass.exchanges_tokens() ? Tensor::Full(sum.device(), sum.shape(), sum.dtype(), 0) : Tensor(),
      {.loss = this});
}

}  // namespace tessera
