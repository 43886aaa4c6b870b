#include "tessera/runtime/loss_totals.h"

#include <algorithm>

#include "tessera/autograd/ops/elementwise.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/kernels/reduce.h"
#include "tessera/tensor/launch.h"

namespace tessera {
namespace {

int64_t MetricOffset(int64_t index) {
  return kernels::StepTotals::kWords + index * kernels::ExactSum::kWords;
}

}  // namespace

LossTotals::LossTotals(const Mesh& mesh)
    : tensor_(Tensor::Full(mesh.device(), {kMostWords}, kInt64, 0,
                           {.category = MemoryCategory::kWorkspace})),
      default_weight_(
          mesh.world().rank() % (mesh.options().context * mesh.options().tensor) == 0 ? 1 : 0) {}

void LossTotals::Add(const Loss& loss, bool counts) {
  const auto add = [&](const Tensor& value, int64_t offset) {
    if (!counts) return;
    Launch(kernels::AddExactly{ops::Cast(value, kFloat32).tensor(),
                               tensor_.Narrow(offset, kernels::ExactSum::kWords)});
  };
  add(loss.sum.tensor(), kernels::StepTotals::kLoss);
  add(loss.weight ? loss.weight : Tensor::Full(tensor_.device(), {}, kFloat32, default_weight_),
      kernels::StepTotals::kWeight);
  for (const auto& [name, value] : loss.metrics) {
    TESSERA_CHECK(value && value.elements() == 1, "metric ", name, " must have one element, not ",
                  value.Describe());
    const int64_t index = std::ranges::find(names_, name) - names_.begin();
    TESSERA_CHECK(index < Loss::kMostMetrics, "a step has at most ", Loss::kMostMetrics,
                  " metrics");
    if (index == std::ssize(names_)) names_.push_back(name);
    add(value, MetricOffset(index));
  }
}

void LossTotals::Clear() {
  Launch(kernels::Fill{.out = words()});
  names_.clear();
}

Tensor LossTotals::words() const { return tensor_.Narrow(0, MetricOffset(std::ssize(names_))); }

std::map<std::string, double> LossTotals::Means(const std::vector<std::string>& names,
                                                std::span<const int64_t> words) {
  const auto sum_at = [&](int64_t offset) {
    kernels::ExactSum sum{};
    std::ranges::copy(words.subspan(offset, kernels::ExactSum::kWords), std::begin(sum.words));
    return sum.Value();
  };
  const double weight = sum_at(kernels::StepTotals::kWeight);
  std::map<std::string, double> means;
  for (int64_t i = 0; i < std::ssize(names); ++i) {
    means[names[i]] = weight == 0 ? 0 : sum_at(MetricOffset(i)) / weight;
  }
  return means;
}

}  // namespace tessera
