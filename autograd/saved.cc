#include "tessera/autograd/saved.h"

#include <utility>

#include "tessera/autograd/node.h"
#include "tessera/autograd/recomputation.h"
#include "tessera/tensor/error.h"

namespace tessera {
namespace {

thread_local std::shared_ptr<Recomputation> current_recomputation;

constexpr const char* kRanDifferently = "a recomputed module ran other ops than the first time";

}  // namespace

Saved::Saved(const Tensor& tensor) {
  if (!tensor || !GradientsEnabled()) return;
  slot_ = std::make_shared<Slot>();
  Recomputation* recomputation = current_recomputation.get();
  if (recomputation == nullptr) {
    *slot_ = {.tensor = tensor, .version = tensor.storage()->version()};
  } else if (!recomputation->refilled_) {
    slot_->source = current_recomputation;
    recomputation->places_.push_back({slot_, tensor.shape()});
  } else {
    const size_t index = (*recomputation->refilled_)++;
    const auto& places = recomputation->places_;
    TESSERA_CHECK(index < places.size() && places[index].shape == tensor.shape(), kRanDifferently);
    if (const auto original = places[index].slot.lock()) {
      *original = {.tensor = tensor, .version = tensor.storage()->version()};
    }
  }
}

Saved::Saved(const Variable& variable) {
  const Node* node = variable.edge().node.get();
  if (node != nullptr && node->remake_ && GradientsEnabled() && !Recomputation::IsUnderWay()) {
    slot_ = std::make_shared<Slot>(Slot{.remake = node->remake_});
  } else {
    *this = Saved(variable.tensor());
  }
}

const Tensor& Saved::Get() const {
  static const Tensor kUndefined;
  if (slot_ == nullptr) return kUndefined;
  if (slot_->remake) {
    const Tensor remade = slot_->remake();
    *slot_ = {.tensor = remade, .version = remade.storage()->version()};
  }
  const Tensor& tensor = slot_->tensor;
  TESSERA_CHECK(tensor, "backward needs a tensor that recomputation has not supplied");
  const Storage& storage = *tensor.storage();
  TESSERA_CHECK(storage.allocated(), "backward needs ", tensor.Describe(), " in ",
                storage.tag().ToString(), ", which has been released");
  TESSERA_CHECK(storage.version() == slot_->version, "backward needs ", tensor.Describe(), " in ",
                storage.tag().ToString(), ", which has been overwritten since forward");
  return tensor;
}

Recomputation::Recomputation(std::function<void()> run_again)
    : run_again_(std::move(run_again)), random_(RandomScope::Snapshot()) {}

Recomputation::Scope::Scope(std::shared_ptr<Recomputation> recomputation)
    : outer_(std::exchange(current_recomputation, std::move(recomputation))) {}

Recomputation::Scope::~Scope() { current_recomputation = std::move(outer_); }

bool Recomputation::IsUnderWay() { return current_recomputation != nullptr; }

void Recomputation::Replay(const std::shared_ptr<Recomputation>& recomputation) {
  if (recomputation->refilled_) return;
  recomputation->refilled_ = 0;
  const Scope scope(recomputation);
  const GradientMode enabled(true);
  std::optional<RandomScope> random;
  if (recomputation->random_) random.emplace(*std::move(recomputation->random_));
  std::exchange(recomputation->run_again_, nullptr)();
  TESSERA_CHECK(*recomputation->refilled_ == recomputation->places_.size(), kRanDifferently);
}

}  // namespace tessera
