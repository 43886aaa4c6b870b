#include "tessera/autograd/module.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "tessera/autograd/parallel/token_split.h"
#include "tessera/autograd/recomputation.h"
#include "tessera/autograd/trace.h"
#include "tessera/tensor/error.h"

namespace tessera {
namespace {

thread_local bool in_training = true;

std::string JoinPath(const std::string& outer, const std::string& name) {
  return outer.empty() || name.empty() ? outer + name : outer + "." + name;
}

}  // namespace

bool InTraining() { return in_training; }

Module::Module(const Place& place)
    : parent_(place.parent),
      path_(MakeName(JoinPath(parent_ != nullptr ? parent_->path() : "", place.name))) {
  if (parent_ != nullptr) parent_->children_.push_back(this);
}

Module::~Module() {
  for (Module* child : children_) child->parent_ = nullptr;
  if (parent_ != nullptr) std::erase(parent_->children_, this);
}

std::vector<Parameter> Module::Parameters() const {
  std::vector<Parameter> all;
  std::set<const void*> seen;
  Walk([&](const Module& module) {
    for (const Parameter& parameter : module.parameters_) {
      if (seen.insert(parameter.id()).second) all.push_back(parameter);
    }
  });
  return all;
}

void Module::Walk(const std::function<void(const Module&)>& visit) const {
  visit(*this);
  for (const Module* child : children_) child->Walk(visit);
}

std::vector<Module*> internal::ModulesOf(Module& root) {
  std::vector<Module*> modules = {&root};
  for (Module* child : root.children()) {
    std::ranges::copy(ModulesOf(*child), std::back_inserter(modules));
  }
  return modules;
}

void Module::set_training(bool training) {
  training_ = training;
  for (Module* child : children_) child->set_training(training);
}

HookHandle Module::AddHooks(ModuleHooks hooks) {
  std::erase_if(hooks_, [](const auto& installed) { return installed.expired(); });
  HookHandle handle = std::make_shared<const ModuleHooks>(std::move(hooks));
  hooks_.emplace_back(handle);
  return handle;
}

int64_t Module::hook_count() const {
  return std::ranges::count_if(hooks_, [](const auto& installed) { return !installed.expired(); });
}

Parameter Module::AddParameter(const std::string& name, const Shape& shape, Init init) {
  return parameters_.emplace_back(JoinPath(path(), name), shape, std::move(init));
}

Parameter Module::AddBuffer(const std::string& name, const Shape& shape, Init init) {
  return parameters_.emplace_back(JoinPath(path(), name), shape, std::move(init),
                                  /*is_buffer=*/true);
}

namespace internal {

struct ModuleCall::Record {
  Trace::Call call;
  std::optional<Offloader::Scope> offloading;
  std::shared_ptr<Recomputation> recomputation;
  std::optional<Recomputation::Scope> recomputing;
};

ModuleCall::ModuleCall(Module& module)
    : module_(module),
      scope_(module.path().empty() ? NameScope::Current() : module.path_),
      outermost_(Trace::Current() == nullptr),
      outer_training_(std::exchange(in_training, module.training_)) {
  if (outermost_) Trace::Current() = std::make_shared<Trace>();
}

ModuleCall::~ModuleCall() {
  if (Recomputation::IsStopping()) {
    try {
      FirePostForward();
    } catch (...) {
      Recomputation::FailAfterStop(std::current_exception());
    }
  }
  for (; !unfinished_.empty(); unfinished_.pop_back()) {
    if (const auto& hook = unfinished_.back()->post_forward) hook({.failed = true});
  }
  in_training = outer_training_;
  if (!outermost_) return;
  std::exchange(Trace::Current(), nullptr);
  if (!Recomputation::IsReplaying()) parallel::TokenSplit::Current().reset();
}

void ModuleCall::Begin() {
  // What a replay saves is used at once.
  const bool offloads =
      module_.offloads_activations_ && GradientsEnabled() && !Recomputation::IsReplaying();
  if (module_.hooks_.empty() && !recomputes() && !offloads) return;
  record_ = std::make_unique<Record>();
  record_->call = {.begin = NextSequenceNumber(), .hooks = module_.hooks_};
  for (const auto& installed : record_->call.hooks) {
    HookHandle hooks = installed.lock();
    if (hooks == nullptr) continue;
    Recomputation::BeforeHooks();
    if (const auto& hook = unfinished_.emplace_back(std::move(hooks))->pre_forward) hook();
  }
  if (offloads) record_->offloading.emplace(module_.offloader_);
}

void ModuleCall::BeginFirstRun(std::function<void()> forward) {
  auto replay = [forward = std::move(forward), name = NameScope::Current(),
                 module = module_.lifetime(), training = in_training,
                 tokens = parallel::TokenSplit::Current()] {
    const NameScope scope(name);
    const absl::Cleanup restore = [outer = std::exchange(in_training, training),
                                   outer_tokens =
                                       std::exchange(parallel::TokenSplit::Current(), tokens)] {
      in_training = outer;
      parallel::TokenSplit::Current() = outer_tokens;
    };
    TESSERA_CHECK(!module.expired(), "backward must recompute a module that has been destroyed");
    forward();
  };
  record_->recomputation = std::make_shared<Recomputation>(
      std::move(replay), /*selective=*/module_.recompute_ == Module::Rerun::kCheapOps);
  record_->call.recomputation = record_->recomputation;
  record_->recomputing.emplace(record_->recomputation);
}

void ModuleCall::Track(const Tensor& argument) { record_->recomputation->TrackArgument(argument); }

void ModuleCall::FirePostForward() {
  Trace& trace = *Trace::Current();
  for (; !unfinished_.empty(); unfinished_.pop_back()) {
    if (const auto& hook = unfinished_.back()->post_forward) {
      hook({.kept_for_backward = GradientsEnabled() ? &trace.kept_for_backward : nullptr});
    }
  }
}

void ModuleCall::End() {
  if (record_ != nullptr) {
    if (const auto recomputation = std::exchange(record_->recomputation, nullptr)) {
      recomputation->EndFirstRun();
    }
    record_->recomputing.reset();
    record_->offloading.reset();
    FirePostForward();
    record_->call.end = NextSequenceNumber();
    if (GradientsEnabled()) Trace::Current()->calls.push_back(std::move(record_->call));
  }
  Recomputation::StopIfComplete();
}

}  // namespace internal
}  // namespace tessera
