#include "tessera/autograd/random_scope.h"

#include <utility>

#include "tessera/tensor/error.h"
#include "tessera/tensor/name_scope.h"

namespace tessera {
namespace {

thread_local RandomState* current_random = nullptr;

}  // namespace

RandomScope::RandomScope(RandomState state)
    : state_(std::move(state)), outer_(std::exchange(current_random, &state_)) {}

RandomScope::~RandomScope() { current_random = outer_; }

kernels::DropoutMask RandomScope::DrawMask(float probability) {
  TESSERA_CHECK(probability >= 0 && probability < 1, "a dropout probability of ", probability,
                " is not in [0, 1)");
  if (probability == 0) return {};
  TESSERA_CHECK(current_random != nullptr,
                "dropout needs a RandomScope around the forward pass, or a model in eval mode");
  RandomState& state = *current_random;
  const Name& path = NameScope::Current();
  const uint64_t module = kernels::Mix(
      kernels::Mix(kernels::Mix(state.seed, "dropout"), state.step), path ? *path : "");
  return {.probability = probability,
          .key = kernels::Mix(module, state.draws[module]++),
          .first_sample = state.first_sample};
}

std::optional<RandomState> RandomScope::Snapshot() {
  return current_random != nullptr ? std::optional(*current_random) : std::nullopt;
}

}  // namespace tessera
