#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "tessera/autograd/hooks.h"
#include "tessera/autograd/parameter.h"

namespace tessera {

class Module;
namespace internal {
class FusedLayers;
class ModuleCall;
class Offloader;
// A module and all below it, parents first.
std::vector<Module*> ModulesOf(Module& root);
}  // namespace internal

// A module's parent, and its name there. The default is an unnamed root.
struct Place {
  Module* parent = nullptr;
  std::string name;
};

// Whether the innermost module that this thread is calling is in training mode; true outside any.
bool InTraining();

// A node in a model's tree. It declares parameters and allocates nothing. Its children are mostly
// its members, each constructed with `Child("name")`; it does not own them.
class Module {
 public:
  explicit Module(const Place& place = {});
  virtual ~Module();
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  // Like "model.layers.0.mlp".
  const std::string& path() const { return *path_; }
  // Whether the path is `name`, or ends with a dot and `name`.
  bool IsNamed(const std::string& name) const {
    return path() == name || path().ends_with("." + name);
  }
  Module* parent() const { return parent_; }
  const std::vector<Module*>& children() const { return children_; }
  Place Child(std::string name) { return {this, std::move(name)}; }

  // The parameters that this module itself has declared or tied.
  const std::vector<Parameter>& own_parameters() const { return parameters_; }
  // The parameters of the whole subtree in order of declaration, a tied one once. Buffers are among
  // them, as frozen parameters.
  std::vector<Parameter> Parameters() const;
  // Calls `visit` on this module and then on all below it.
  void Walk(const std::function<void(const Module&)>& visit) const;

  // Dropout is active only in training mode. Setting the mode applies to the whole subtree.
  bool training() const { return training_; }
  void set_training(bool training);
  // Activation checkpointing: a call saves only its arguments, and backward reruns its forward.
  // The rerun ends, by an exception, once it has rebuilt all that backward needs.
  void set_recompute(bool recompute) { recompute_ = recompute ? Rerun::kAll : Rerun::kNothing; }
  // The same, but a call also saves attention outputs and most GEMM results, and its rerun reuses
  // them. Each of these two replaces what the other has set.
  void set_selective_recompute(bool recompute) {
    recompute_ = recompute ? Rerun::kCheapOps : Rerun::kNothing;
  }
  // What a call saves for backward, also in the modules that it calls, waits in pinned host memory.
  // Parameters, and tensors that the program still refers to, stay on the device.
  void set_offload_activations(bool offload) { offloads_activations_ = offload; }

  [[nodiscard]] HookHandle AddHooks(ModuleHooks hooks);
  int64_t hook_count() const;

  // Expires with the module.
  std::weak_ptr<const void> lifetime() const { return lifetime_; }

 protected:
  Parameter AddParameter(const std::string& name, const Shape& shape, Init init);
  // State that is not trained, such as a running mean. Every rank holds a full copy, in fp32, and
  // changes it with `ops::Assign`. A checkpoint stores rank 0's copy.
  Parameter AddBuffer(const std::string& name, const Shape& shape, Init init);
  // Declares that this module also uses another's parameter.
  Parameter Tie(const Parameter& parameter) { return parameters_.emplace_back(parameter); }

 private:
  friend class internal::FusedLayers;
  friend class internal::ModuleCall;

  enum class Rerun : uint8_t { kNothing, kCheapOps, kAll };

  Module* parent_;
  Name path_;
  std::vector<Module*> children_;
  std::vector<Parameter> parameters_;
  std::vector<std::weak_ptr<const ModuleHooks>> hooks_;
  std::shared_ptr<const void> lifetime_ = std::make_shared<char>();
  bool training_ = true;
  Rerun recompute_ = Rerun::kNothing;
  bool offloads_activations_ = false;
  std::shared_ptr<internal::Offloader> offloader_;
};

namespace internal {

// One call of a module, from its pre-forward hooks to its post-forward hooks.
class ModuleCall {
 public:
  explicit ModuleCall(Module& module);
  // If `End` was not reached, tells the post-forward hooks that the call has failed, unless it is
  // part of a rerun that has ended early.
  ~ModuleCall();
  ModuleCall(const ModuleCall&) = delete;
  ModuleCall& operator=(const ModuleCall&) = delete;

  void Begin();
  bool recomputes() const {
    return module_.recompute_ != Module::Rerun::kNothing && GradientsEnabled();
  }
  // `forward` holds one copy of each of `arguments`. Tensors among them can then be offloaded.
  template <typename... Arguments>
  void RecomputeWith(std::function<void()> forward, const Arguments&... arguments) {
    BeginFirstRun(std::move(forward));
    (Track(arguments), ...);
  }
  void End();

 private:
  struct Record;

  void BeginFirstRun(std::function<void()> forward);
  void Track(const Tensor& argument);
  void Track(const Variable& argument) { Track(argument.tensor()); }
  void Track(const std::vector<Variable>& argument) {
    for (const Variable& each : argument) Track(each);
  }
  template <typename Other>
  void Track(const Other& /*argument*/) {}
  void FirePostForward();

  Module& module_;
  NameScope scope_;
  bool outermost_;
  bool outer_training_;
  std::vector<HookHandle> unfinished_;
  std::unique_ptr<Record> record_;  // Only with hooks, recomputation or offloading.
};

}  // namespace internal

// A module that can be called. Override `Forward`, and call the module itself so that hooks fire.
template <typename Signature>
class Layer;

template <typename Result, typename... Arguments>
class Layer<Result(Arguments...)> : public Module {
 public:
  using Module::Module;

  Result operator()(const Arguments&... arguments) {
    internal::ModuleCall call(*this);
    call.Begin();
    if (call.recomputes()) {
      call.RecomputeWith([this, arguments...] { Forward(arguments...); }, arguments...);
    }
    Result result = Forward(arguments...);
    call.End();
    return result;
  }

 protected:
  virtual Result Forward(const Arguments&... arguments) = 0;
};

// Children named 0, 1, 2 and so on, which it owns.
template <typename Item>
class ModuleList : public Module {
 public:
  using Module::Module;

  // Constructs `Item(place, arguments...)`.
  template <typename... Arguments>
  Item& Add(Arguments&&... arguments) {
    return items_.emplace_back(Child(std::to_string(items_.size())),
                               std::forward<Arguments>(arguments)...);
  }

  size_t size() const { return items_.size(); }
  Item& operator[](size_t index) { return items_.at(index); }
  auto begin() { return items_.begin(); }
  auto end() { return items_.end(); }

 private:
  std::deque<Item> items_;
};

}  // namespace tessera
