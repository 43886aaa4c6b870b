// Programs initialize these structs by position, so a new member goes after those of 0.1.0.
#include <algorithm>
#include <array>

#include "tessera/models/open_model.h"
#include "tessera/tessera.h"

using namespace tessera;
using ops::AttentionOptions;
using ops::DotProductOptions;
using ops::NormOptions;

// Whether these are the struct's first members, in this order, with none between them.
template <typename Struct, typename... Members>
bool InOrder(Members Struct::*... members) {
  const Struct defaults{};
  const Struct value{defaults.*members...};
  auto next = reinterpret_cast<uintptr_t>(&value);
  const auto follows = [&]<typename Member>(const Member& member) {
    const uintptr_t expected = (next + alignof(Member) - 1) / alignof(Member) * alignof(Member);
    next = expected + sizeof(Member);
    return reinterpret_cast<uintptr_t>(&member) == expected;
  };
  return (follows(value.*members) && ...);
}

bool MembersAreInTheirOrder() {
  const std::array in_order = {
      InOrder(&AdamWOptions::lr, &AdamWOptions::beta1, &AdamWOptions::beta2, &AdamWOptions::eps,
              &AdamWOptions::weight_decay, &AdamWOptions::clip),
      InOrder(&Application::flags, &Application::open),
      InOrder(&AttentionOptions::head_dim, &AttentionOptions::scale, &AttentionOptions::dropout),
      InOrder(&Bounds::low, &Bounds::high, &Bounds::low_is_allowed, &Bounds::high_is_allowed),
      InOrder(&DeviceOptions::memory_limit, &DeviceOptions::observer),
      InOrder(&DotProductOptions::mask, &DotProductOptions::causal, &DotProductOptions::scale,
              &DotProductOptions::dropout),
      InOrder(&EmbeddingOptions::entries, &EmbeddingOptions::width, &EmbeddingOptions::init,
              &EmbeddingOptions::padding),
      InOrder(&Field::name, &Field::shape, &Field::dtype),
      InOrder(&Flag::name, &Flag::placeholder, &Flag::help, &Flag::arity, &Flag::set, &Flag::show,
              &Flag::excludes, &Flag::may_change),
      InOrder(&GradientCheckOptions::step, &GradientCheckOptions::tolerance),
      InOrder(&GroupOptions::reshard_after_forward, &GroupOptions::neighbours,
              &GroupOptions::compute_dtype, &GroupOptions::reduce_dtype, &GroupOptions::ignored),
      InOrder(&Input::role, &Input::path, &Input::identity),
      InOrder(&LinearOptions::inputs, &LinearOptions::outputs, &LinearOptions::bias,
              &LinearOptions::init, &LinearOptions::layout),
      InOrder(&LocalRows::rows, &LocalRows::first_row, &LocalRows::primary),
      InOrder(&Loss::sum, &Loss::weight, &Loss::metrics),
      InOrder(&MeshOptions::replicas, &MeshOptions::piece_bytes),
      InOrder(&ModuleHooks::pre_forward, &ModuleHooks::post_forward, &ModuleHooks::backward_planned,
              &ModuleHooks::pre_backward, &ModuleHooks::post_backward, &ModuleHooks::backward_end),
      InOrder(&NormOptions::centered, &NormOptions::epsilon),
      InOrder(&OpenOptions::dropout, &OpenOptions::config_only),
      InOrder(&ParameterSet::parameters, &ParameterSet::lr_scale, &ParameterSet::weight_decay),
      InOrder(&PlacementOptions::kind, &PlacementOptions::threads, &PlacementOptions::device),
      InOrder(&RandomState::seed, &RandomState::step, &RandomState::first_sample,
              &RandomState::draws),
      InOrder(&Schedule::peak, &Schedule::warmup, &Schedule::steps, &Schedule::decay),
      InOrder(&SgdOptions::lr, &SgdOptions::momentum, &SgdOptions::weight_decay, &SgdOptions::clip),
      InOrder(&ShardingOptions::compute_dtype, &ShardingOptions::reduce_dtype,
              &ShardingOptions::zero_stage, &ShardingOptions::offload,
              &ShardingOptions::reproducible, &ShardingOptions::seed),
      InOrder(&StateTensor::name, &StateTensor::shape, &StateTensor::local),
      InOrder(&Task::model, &Task::data, &Task::eval_data, &Task::lr, &Task::optimizer,
              &Task::companion, &Task::description, &Task::inputs, &Task::files),
      InOrder(&TokenOptions::length, &TokenOptions::vocabulary),
      InOrder(&TrainingState::tensors, &TrainingState::notes, &TrainingState::files)};
  return std::ranges::count(in_order, false) == 0;
}
