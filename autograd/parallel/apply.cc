#include "tessera/autograd/parallel/apply.h"

#include <algorithm>
#include <map>

#include "tessera/autograd/layers/embedding.h"
#include "tessera/autograd/layers/norm.h"
#include "tessera/autograd/layers/output_head.h"
#include "tessera/autograd/lora.h"
#include "tessera/autograd/parallel/sections.h"
#include "tessera/tensor/status.h"

namespace tessera::parallel {
namespace {

using internal::ParameterSplit;
using Kind = Style::Kind;
// By parameter. Those that stay whole may be missing.
using Splits = std::map<const void*, ParameterSplit>;

ParameterSplit Along(int dimension, ParameterSplit split) {
  for (Slice& slice : split.slices) slice.dimension = dimension;
  return split;
}

// LoRA's matrix on the side that is not split stays whole, and so does a row-wise layer's bias.
absl::StatusOr<Splits> SplitLinear(const Linear& layer, const Style& style, const Group& group) {
  const bool splits_outputs = style.kind == Kind::kColumnWise;
  const bool outputs_first = layer.layout() == ops::WeightLayout::kOutputsByInputs;
  TESSERA_ASSIGN_OR_RETURN(
      const ParameterSplit split,
      SplitSections(layer.weight().shape(), splits_outputs == outputs_first ? 0 : 1, style.sections,
                    group.rank(), group.size()));
  Splits splits = {{layer.weight().id(), split}};
  if (splits_outputs && layer.bias()) splits[layer.bias().id()] = Along(0, split);
  if (layer.adapter() == nullptr || !split) return splits;
  const auto* adapter = dynamic_cast<const lora::Adapter*>(layer.adapter());
  if (adapter == nullptr) return Refusal("it has an adapter other than LoRA's");
  splits[(splits_outputs ? adapter->b() : adapter->a()).id()] =
      Along(splits_outputs ? 0 : 1, split);
  return splits;
}

absl::StatusOr<Splits> SplitModule(const Module& module, const Style& style, const Group& group) {
  if (style.kind != Kind::kColumnWise && !style.sections.empty()) {
    return Refusal("only a column-wise module has sections");
  }
  if (style.kind == Kind::kSequenceWise) return Splits();
  if (const auto* layer = dynamic_cast<const Linear*>(&module)) {
    return SplitLinear(*layer, style, group);
  }
  if (dynamic_cast<const Norm*>(&module) == nullptr && !style.sections.empty()) {
    return Refusal("only a Linear or a Norm has sections");
  }
  if (style.kind == Kind::kRowWise && dynamic_cast<const Embedding*>(&module) == nullptr) {
    return Refusal("only a Linear or an Embedding can be row-wise");
  }
  if (style.kind == Kind::kColumnWise && dynamic_cast<const OutputHead*>(&module) == nullptr &&
      (dynamic_cast<const Norm*>(&module) == nullptr || module.own_parameters().empty())) {
    return Refusal("only a Linear, an OutputHead or a Norm with a weight can be column-wise");
  }
  Splits splits;
  for (const Parameter& parameter : module.own_parameters()) {
    TESSERA_ASSIGN_OR_RETURN(
        splits[parameter.id()],
        SplitSections(parameter.shape(), 0, style.sections, group.rank(), group.size()));
  }
  return splits;
}

absl::StatusOr<std::map<const Module*, const Style*>> Match(std::span<Module* const> modules,
                                                            const Plan& plan) {
  std::map<const Module*, const Style*> styles;
  for (const Style& style : plan) {
    const size_t before = styles.size();
    for (const Module* module : modules) {
      // An adapter has the path of its layer.
      const Module* parent = module->parent();
      if (!module->IsNamed(style.module) ||
          (parent != nullptr && parent->path() == module->path())) {
        continue;
      }
      if (!styles.emplace(module, &style).second) {
        return Refusal("the parallel plan names ", module->path(), " twice");
      }
    }
    if (styles.size() == before) {
      return Refusal("the parallel plan names \"", style.module,
                     "\", which is no module of the model");
    }
  }
  return styles;
}

}  // namespace

absl::Status ApplyPlan(Module& model, const Plan& plan,
                       const std::shared_ptr<const Groups>& groups) {
  const std::vector<Module*> modules = internal::ModulesOf(model);
  TESSERA_ASSIGN_OR_RETURN(const auto styles, Match(modules, plan));

  // A layer comes before its adapter, and decides on the adapter's parameters too.
  Splits of_module;
  Splits splits;
  std::vector<Embedding*> embeddings;
  for (Module* module : modules) {
    if (dynamic_cast<const lora::Adapter*>(module) == nullptr) of_module.clear();
    if (const auto style = styles.find(module); style != styles.end()) {
      const auto result = SplitModule(*module, *style->second, *groups->tensor);
      if (!result.ok()) {
        return Refusal("--tensor-parallel ", groups->tensor->size(), " cannot split ",
                       module->path(), ": ", result.status().message());
      }
      of_module = *result;
      if (auto* embedding = dynamic_cast<Embedding*>(module)) embeddings.push_back(embedding);
    }
    for (const Parameter& parameter : module->own_parameters()) {
      if (internal::OwnerOf(parameter) != nullptr || internal::SplitOf(parameter)) {
        return Refusal("apply a parallel plan once, and before FullyShard");
      }
      const ParameterSplit& split = of_module[parameter.id()];
      if (splits.try_emplace(parameter.id(), split).first->second == split) continue;
      return Refusal("the parallel plan must split ", module->path(),
                     " like the other modules that use ", parameter.name());
    }
  }
  if (embeddings.empty()) {
    return Refusal("the parallel plan names no Embedding, which is where sequences are split");
  }

  if (groups->context->size() * groups->tensor->size() == 1) return absl::OkStatus();
  for (const Parameter& parameter : model.Parameters()) {
    internal::SetSplit(parameter, splits[parameter.id()]);
  }
  for (Embedding* embedding : embeddings) internal::SplitSequences(*embedding, groups);
  return absl::OkStatus();
}

}  // namespace tessera::parallel
