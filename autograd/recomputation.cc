#include "tessera/autograd/recomputation.h"

#include <utility>

#include "tessera/tensor/error.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/launch.h"

namespace tessera {
namespace {

// The checkpointed calls that this thread is inside, outermost first.
thread_local std::vector<std::shared_ptr<Recomputation>> under_way;

constexpr const char* kRanDifferently = "a recomputed module ran other ops than the first time";

}  // namespace

Recomputation::Recomputation(std::function<void()> replay)
    : replay_(std::move(replay)), random_(RandomScope::Snapshot()) {}

Recomputation::Scope::Scope(std::shared_ptr<Recomputation> recomputation) {
  under_way.push_back(std::move(recomputation));
}

Recomputation::Scope::~Scope() { under_way.pop_back(); }

bool Recomputation::IsUnderWay() { return !under_way.empty(); }

void Recomputation::Replay(const std::shared_ptr<Recomputation>& recomputation) {
  if (recomputation->refilled_) return;
  recomputation->refilled_ = 0;
  const Scope scope(recomputation);
  const GradientMode enabled(true);
  std::optional<RandomScope> random;
  if (recomputation->random_) random.emplace(*std::move(recomputation->random_));
  std::exchange(recomputation->replay_, nullptr)();
  recomputation->buffers_.clear();
  TESSERA_CHECK(*recomputation->refilled_ == recomputation->places_.size(), kRanDifferently);
}

void Recomputation::Save(const std::shared_ptr<Saved::Slot>& slot, const Tensor& tensor) {
  Recomputation& recomputation = *under_way.back();
  auto& places = recomputation.places_;
  if (!recomputation.refilled_) {
    slot->source = under_way.back();
    places.push_back({slot, tensor.shape()});
    return;
  }
  const size_t index = (*recomputation.refilled_)++;
  TESSERA_CHECK(index < places.size() && places[index].shape == tensor.shape(), kRanDifferently);
  if (const auto original = places[index].slot.lock()) {
    *original = {.tensor = tensor, .version = tensor.storage()->version()};
  }
}

Tensor Recomputation::Read(const Parameter& buffer, const Tensor& current) {
  const int64_t version = current.storage()->version();
  for (const auto& recomputation : under_way) {
    const auto [entry, is_new] =
        recomputation->buffers_.try_emplace(buffer.id(), Found{current, version});
    if (!recomputation->refilled_) continue;
    TESSERA_CHECK(!is_new, kRanDifferently);
    TESSERA_CHECK(entry->second.version.value_or(version) == version, "backward must recompute a ",
                  "module that read ", buffer.name(), ", which has been overwritten since");
    return entry->second.tensor;
  }
  return current;
}

void Recomputation::BeforeAssigning(const Parameter& buffer) {
  for (const auto& recomputation : under_way) {
    if (recomputation->refilled_) return;
    Found& found = recomputation->buffers_.at(buffer.id());
    if (!found.version) continue;
    const Tensor copy = Tensor::EmptyLike(found.tensor);
    Launch(kernels::Copy{found.tensor, copy});
    found = {copy};
  }
}

}  // namespace tessera
