#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "tessera/runtime/data/data_source.h"

namespace tessera {

struct WeightedData {
  std::shared_ptr<const DataSource> data;
  double weight = 0;
};

// The samples of all `parts`, one part after another, which `TrainingOrder` draws in proportion to
// their weights. The parts have the same fields, and some weight is positive.
std::shared_ptr<DataSource> MixData(std::vector<WeightedData> parts);

// The parts that `MixData` was given; for any other source, that source.
std::vector<const DataSource*> PartsOf(const DataSource& data);

// Gives the sample at each position of a run, without any state.
using OrderOfSamples = std::function<int64_t(int64_t position)>;

// A `SampleOrder`, unless `data` is from `MixData`. Then each part goes through epochs of its own,
// and any stretch of positions has each part's share to within a few samples. `data` outlives the
// order.
OrderOfSamples TrainingOrder(const DataSource& data, std::optional<uint64_t> seed);

}  // namespace tessera
