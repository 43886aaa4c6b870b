#include "tessera/autograd/saved.h"

#include "tessera/autograd/node.h"
#include "tessera/autograd/recomputation.h"
#include "tessera/tensor/error.h"

namespace tessera {

Saved::Saved(const Tensor& tensor) {
  if (!tensor || !GradientsEnabled()) return;
  slot_ = std::make_shared<Slot>();
  if (Recomputation::IsUnderWay()) {
    Recomputation::Save(slot_, tensor);
  } else {
    *slot_ = {internal::SavedTensor(tensor)};
  }
}

Saved::Saved(const Variable& variable) {
  const Node* node = variable.edge().node.get();
  if (node != nullptr && node->recompute_ && GradientsEnabled() && !Recomputation::IsUnderWay()) {
    slot_ = std::make_shared<Slot>(Slot{.recompute = node->recompute_});
  } else {
    *this = Saved(variable.tensor());
  }
}

const Tensor& Saved::Get() const {
  static const Tensor kUndefined;
  if (slot_ == nullptr) return kUndefined;
  if (slot_->recompute) *slot_ = {internal::SavedTensor(slot_->recompute())};
  const Tensor& tensor = slot_->tensor.Get();
  TESSERA_CHECK(tensor, "backward needs a tensor that recomputation has not supplied");
  const Storage& storage = *tensor.storage();
  TESSERA_CHECK(storage.allocated(), "backward needs ", tensor.Describe(), " in ",
                storage.tag().ToString(), ", which has been released");
  TESSERA_CHECK(!slot_->tensor.is_overwritten(), "backward needs ", tensor.Describe(), " in ",
                storage.tag().ToString(), ", which has been overwritten since forward");
  return tensor;
}

}  // namespace tessera
