#include "tessera/autograd/random_scope.h"

#include <utility>

#include "tessera/tensor/error.h"
#include "tessera/tensor/kernels/random.h"
#include "tessera/tensor/name_scope.h"

namespace tessera {
namespace {

thread_local RandomState* current_random = nullptr;

}  // namespace

RandomScope::RandomScope(RandomState state)
    : state_(std::move(state)), outer_(std::exchange(current_random, &state_)) {}

RandomScope::~RandomScope() { current_random = outer_; }

RandomDraw RandomScope::Draw() {
  TESSERA_CHECK(current_random != nullptr,
                "dropout and random tensors need a RandomScope around the forward pass");
  RandomState& state = *current_random;
  const Name& path = NameScope::Current();
  const uint64_t module = kernels::Mix(
      kernels::Mix(kernels::Mix(state.seed, "dropout"), state.step), path ? *path : "");
  return {.key = kernels::Mix(module, state.draws[module]++), .first_sample = state.first_sample};
}

std::optional<RandomState> RandomScope::Snapshot() {
  return current_random != nullptr ? std::optional(*current_random) : std::nullopt;
}

}  // namespace tessera
