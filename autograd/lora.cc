#include "tessera/autograd/lora.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "absl/strings/str_join.h"
#include "tessera/autograd/moe/sparse_mlp.h"
#include "tessera/autograd/ops/dropout.h"
#include "tessera/tensor/status.h"

namespace tessera::lora {
namespace {

absl::Status CheckOptions(const Options& options) {
  if (options.rank < 1) return Refusal("LoRA needs a rank of at least 1, not ", options.rank);
  if (const double alpha = options.alpha.value_or(1); !std::isfinite(alpha) || alpha <= 0) {
    return Refusal("LoRA needs an alpha above 0, not ", alpha);
  }
  if (options.dropout >= 0 && options.dropout < 1) return absl::OkStatus();
  return Refusal("LoRA needs a dropout in [0, 1), not ", options.dropout);
}

void AppendLinearLayers(Module& module, std::vector<Linear*>& layers) {
  for (Module* each : internal::ModulesOf(module)) {
    auto* layer = dynamic_cast<Linear*>(each);
    if (layer != nullptr && std::ranges::count(layers, layer) == 0) layers.push_back(layer);
  }
}

bool IsRouter(const Linear* layer) {
  const auto* parent = dynamic_cast<const moe::SparseMlp*>(layer->parent());
  return parent != nullptr && &parent->router() == layer;
}

// peft would adapt the experts that a target names, so passing over them would be a surprise.
absl::Status CheckNamesNoExpert(const Model& model, const std::string& target) {
  std::string named;
  model.Walk([&](const Module& module) {
    if (!named.empty() || dynamic_cast<const moe::Experts*>(&module) == nullptr) return;
    if (module.IsNamed(target)) named = module.path();
    for (const Parameter& parameter : module.own_parameters()) {
      for (int64_t i = 0; i < parameter.stack().count && named.empty(); ++i) {
        const std::string name = parameter.stack().NameOf(i);
        if (("." + name).ends_with("." + target + ".weight")) named = name;
      }
    }
  });
  if (named.empty()) return absl::OkStatus();
  return Refusal("the LoRA target \"", target, "\" names routed experts (", named,
                 "), which cannot be adapted; name other layers by a longer end of their paths");
}

absl::StatusOr<std::vector<Linear*>> FindTargets(Model& model,
                                                 const std::vector<std::string>& targets) {
  std::vector<Module*> scope = model.blocks();
  if (scope.empty() || !targets.empty()) scope = {&model};
  std::vector<Linear*> layers;
  for (Module* module : scope) AppendLinearLayers(*module, layers);
  if (targets.empty()) std::erase_if(layers, IsRouter);
  if (layers.empty()) return Refusal("LoRA found no Linear layer in the model's blocks");
  if (targets.empty()) return layers;

  for (const std::string& target : targets) {
    TESSERA_RETURN_IF_ERROR(CheckNamesNoExpert(model, target));
    if (std::ranges::any_of(layers, [&](const Linear* each) { return each->IsNamed(target); })) {
      continue;
    }
    std::set<std::string> names;
    for (const Linear* each : layers)
      names.insert(each->path().substr(each->path().rfind('.') + 1));
    return Refusal("the LoRA target \"", target,
                   "\" is none of the model's Linear layers, which are ",
                   absl::StrJoin(names, " "));
  }
  std::erase_if(layers, [&](const Linear* layer) {
    return std::ranges::none_of(targets, [&](const auto& each) { return layer->IsNamed(each); });
  });
  return layers;
}

absl::Status CheckAdaptable(const Model& model, const std::vector<Linear*>& layers) {
  std::multiset<const void*> uses;
  model.Walk([&](const Module& module) {
    for (const Parameter& parameter : module.own_parameters()) uses.insert(parameter.id());
  });
  for (const Linear* layer : layers) {
    if (layer->adapter() != nullptr) return Refusal(layer->path(), " has an adapter already");
    if (internal::SplitOf(layer->weight()))
      return Refusal("attach LoRA before the parallel plan is applied");
    if (uses.count(layer->weight().id()) == 1) continue;
    return Refusal("the weight of ", layer->path(), " is tied to another module, so an adapter ",
                   "could not be merged into it; leave it out of the LoRA targets");
  }
  return absl::OkStatus();
}

}  // namespace

Adapter::Adapter(Linear& base, const Options& options)
    : Layer(base.Child("")),
      base_(base),
      scale_(static_cast<float>(options.alpha ? *options.alpha / static_cast<double>(options.rank)
                                              : 2)),
      dropout_(options.dropout) {
  const absl::Status status = CheckOptions(options);
  TESSERA_CHECK(status.ok(), status.message());
  a_ = AddParameter("lora_A.weight", {options.rank, base.inputs()},
                    Init::Uniform(static_cast<float>(1 / std::sqrt(base.inputs()))));
  b_ = AddParameter("lora_B.weight", {base.outputs(), options.rank}, Init::Constant(0));
  set_training(base.training());
}

Variable Adapter::Forward(const Variable& x) {
  return ops::Linear(scale_ * ops::Linear(ops::Dropout(x, dropout_), a_), b_);
}

absl::Status Attach(Model& model, const Options& options) {
  TESSERA_RETURN_IF_ERROR(CheckOptions(options));
  TESSERA_ASSIGN_OR_RETURN(const std::vector<Linear*> layers, FindTargets(model, options.targets));
  TESSERA_RETURN_IF_ERROR(CheckAdaptable(model, layers));
  for (const Parameter& parameter : model.Parameters()) parameter.set_frozen(true);
  for (Linear* layer : layers) layer->set_adapter(std::make_unique<Adapter>(*layer, options));
  return absl::OkStatus();
}

std::vector<const Adapter*> AdaptersOf(const Module& module) {
  std::vector<const Adapter*> adapters;
  module.Walk([&](const Module& each) {
    if (const auto* adapter = dynamic_cast<const Adapter*>(&each)) adapters.push_back(adapter);
  });
  return adapters;
}

}  // namespace tessera::lora
