#include "tessera/runtime/data/mixture.h"

#include <algorithm>
#include <cmath>

#include "tessera/runtime/data/sample_order.h"
#include "tessera/tensor/kernels/random.h"

namespace tessera {
namespace {

class Mixture : public DataSource {
 public:
  explicit Mixture(std::vector<WeightedData> parts) : parts_(std::move(parts)) {
    // In integers, so that every machine draws the same samples.
    const double largest = std::ranges::max(parts_, {}, &WeightedData::weight).weight;
    for (const auto& [data, weight] : parts_) {
      starts_.push_back(starts_.back() + data->size());
      weights_before_.push_back(weights_before_.back() + std::llround(weight / largest * 0x1p40));
    }
  }

  const std::vector<WeightedData>& parts() const { return parts_; }
  int64_t size() const override { return starts_.back(); }
  std::vector<Field> fields() const override { return parts_.front().data->fields(); }
  absl::Status Read(int64_t index, std::span<void* const> outputs) const override {
    const size_t part = std::ranges::upper_bound(starts_, index) - starts_.begin() - 1;
    return parts_[part].data->Read(index - starts_[part], outputs);
  }

  // Halves the parts until one is left. Each split deals its positions to the two halves as evenly
  // as their weights allow, so the count that a half has had so far is a product, not a search.
  int64_t SampleAt(int64_t position, std::optional<uint64_t> seed) const {
    size_t first = 0;
    for (size_t end = parts_.size(); end - first > 1;) {
      const size_t middle = (first + end) / 2;
      const uint64_t total = weights_before_[end] - weights_before_[first];
      const uint64_t left = weights_before_[middle] - weights_before_[first];
      const uint64_t phase =
          seed ? kernels::Mix(kernels::Mix(*seed, "mixture"), middle) % total : total / 2;
      const auto dealt_left = [&](int64_t count) {
        return static_cast<int64_t>((static_cast<__uint128_t>(count) * left + phase) / total);
      };
      const int64_t before = dealt_left(position);
      const bool goes_left = dealt_left(position + 1) > before;
      (goes_left ? end : first) = middle;
      position = goes_left ? before : position - before;
    }
    if (seed) seed = kernels::Mix(*seed, first);
    return starts_[first] + SampleOrder(parts_[first].data->size(), seed)[position];
  }

 private:
  std::vector<WeightedData> parts_;
  std::vector<int64_t> starts_ = {0};
  std::vector<uint64_t> weights_before_ = {0};
};

}  // namespace

std::shared_ptr<DataSource> MixData(std::vector<WeightedData> parts) {
  return std::make_shared<Mixture>(std::move(parts));
}

std::vector<const DataSource*> PartsOf(const DataSource& data) {
  const auto* mixture = dynamic_cast<const Mixture*>(&data);
  if (mixture == nullptr) return {&data};
  std::vector<const DataSource*> parts;
  for (const WeightedData& part : mixture->parts()) parts.push_back(part.data.get());
  return parts;
}

OrderOfSamples TrainingOrder(const DataSource& data, std::optional<uint64_t> seed) {
  if (const auto* mixture = dynamic_cast<const Mixture*>(&data)) {
    return [=](int64_t position) { return mixture->SampleAt(position, seed); };
  }
  return [order = SampleOrder(data.size(), seed)](int64_t position) { return order[position]; };
}

}  // namespace tessera
