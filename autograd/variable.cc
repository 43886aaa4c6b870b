#include "tessera/autograd/variable.h"

#include "tessera/tensor/error.h"
#include "tessera/tensor/transfer.h"

namespace tessera {
namespace {

thread_local bool gradients_enabled = true;

class OwnGradient : public internal::GradientSink {
 public:
  explicit OwnGradient(Tensor leaf) : leaf_(std::move(leaf)) {}

  Destination Open() override {
    const bool written = static_cast<bool>(gradient_);
    if (!written) gradient_ = NewDraft();
    return {gradient_, written};
  }
  Tensor NewDraft() override {
    return Tensor::Empty(leaf_.device(), leaf_.shape(), kFloat32,
                         {.category = MemoryCategory::kWholeGradient});
  }
  bool Adopt(const Tensor& draft) override {
    if (gradient_) return false;
    gradient_ = draft;
    return true;
  }

  const Tensor& gradient() const { return gradient_; }

 private:
  Tensor leaf_;
  Tensor gradient_;
};

}  // namespace

Variable Variable::Leaf(Tensor tensor) {
  TESSERA_CHECK(tensor && IsFloating(tensor.dtype()), tensor.Describe(), " cannot have a gradient");
  auto sink = std::make_shared<OwnGradient>(tensor);
  return {std::move(tensor), {.sink = std::move(sink)}};
}

Tensor Variable::gradient() const {
  const auto* own = dynamic_cast<const OwnGradient*>(edge_.sink.get());
  TESSERA_CHECK(own != nullptr, "only a variable made by Variable::Leaf keeps its gradient");
  return own->gradient();
}

std::ostream& operator<<(std::ostream& out, const Variable& variable) {
  return out << variable.tensor();
}

bool GradientsEnabled() { return gradients_enabled; }

GradientMode::GradientMode(bool enabled) : outer_(std::exchange(gradients_enabled, enabled)) {}

GradientMode::~GradientMode() { gradients_enabled = outer_; }

int64_t internal::ZeroRowsOf(const Variable& variable) { return variable.zero_rows_; }

Variable internal::WithZeroRows(Variable variable, int64_t rows) {
  variable.zero_rows_ = rows;
  return variable;
}

}  // namespace tessera
