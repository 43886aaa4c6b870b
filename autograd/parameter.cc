#include "tessera/autograd/parameter.h"

#include <utility>

#include "tessera/autograd/ops/view.h"
#include "tessera/autograd/recomputation.h"
#include "tessera/tensor/error.h"

namespace tessera {

Parameter::Parameter(std::string name, const Shape& shape, Init init, bool is_buffer)
    : state_(std::make_shared<State>(State{.name = std::move(name),
                                           .shape = shape,
                                           .init = std::move(init),
                                           .is_buffer = is_buffer})) {}

void Parameter::set_init(Init init) const {
  TESSERA_CHECK(!state_->variable, "parameter ", name(), " has its values already");
  state_->init = std::move(init);
}

void Parameter::set_stack(Stack stack) const {
  TESSERA_CHECK(!state_->variable, "parameter ", name(), " has its values already");
  TESSERA_CHECK(stack.Divides(shape()), "parameter ", name(), " of shape ", shape().ToString(),
                " cannot be a stack of ", stack.count, " matrices");
  state_->stack = std::move(stack);
}

Variable Parameter::value() const {
  if (state_ == nullptr) return {};
  TESSERA_CHECK(state_->variable, "parameter ", name(), " has no memory: ",
                state_->was_bound ? "its Sharding has been destroyed"
                                  : "call FullyShard on a module that contains it");
  if (is_buffer()) return Recomputation::Read(*this, state_->variable.tensor());
  TESSERA_CHECK(frozen() || state_->variable.requires_gradient(), "parameter ", name(),
                " was frozen when it was sharded, so it has no memory for a gradient");
  Variable stored = frozen() ? state_->variable.Detach() : state_->variable;
  if (!state_->split.overlaps) return stored;
  const auto& [dimension, ranges] = state_->split.used();
  std::vector<Variable> parts;
  parts.reserve(ranges.size());
  for (const auto [first, count] : ranges) {
    parts.push_back(ops::Narrow(stored, dimension, first, count));
  }
  return parts.size() == 1 ? parts.front() : ops::Cat(parts, dimension);
}

namespace internal {

const ParameterSplit& SplitOf(const Parameter& parameter) { return parameter.state_->split; }

void SetSplit(const Parameter& parameter, ParameterSplit split) {
  parameter.state_->split = std::move(split);
}

std::shared_ptr<ParameterOwner> OwnerOf(const Parameter& parameter) {
  return parameter.state_->owner.lock();
}

void SetOwner(const Parameter& parameter, std::weak_ptr<ParameterOwner> owner) {
  parameter.state_->owner = std::move(owner);
}

void Bind(const Parameter& parameter, Variable variable) {
  TESSERA_CHECK(!variable || variable.shape() == SplitOf(parameter).stored().Of(parameter.shape()),
                "parameter ", parameter.name(), " of shape ", parameter.shape().ToString(),
                " cannot be ", variable.tensor().Describe());
  parameter.state_->was_bound = true;
  parameter.state_->variable = std::move(variable);
}

}  // namespace internal
}  // namespace tessera
