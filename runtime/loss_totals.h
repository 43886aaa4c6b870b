#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "tessera/autograd/loss.h"
#include "tessera/collectives/mesh.h"
#include "tessera/tensor/kernels/optimizer.h"

namespace tessera {

// A rank's losses, their weights and their metrics, summed on the device without rounding.
class LossTotals {
 public:
  static constexpr int64_t kMostWords =
      kernels::StepTotals::kWords + Loss::kMostMetrics * kernels::ExactSum::kWords;

  explicit LossTotals(const Mesh& mesh);

  // If `counts` is false, as for a padding sample, only the names of the metrics are recorded.
  void Add(const Loss& loss, bool counts);
  void Clear();

  // A `StepTotals` with a squared gradient norm of zero, and then an `ExactSum` for each of
  // `metric_names`.
  Tensor words() const;
  const std::vector<std::string>& metric_names() const { return names_; }

  // Each metric's mean, from the sum of all ranks' `words`.
  static std::map<std::string, double> Means(const std::vector<std::string>& names,
                                             std::span<const int64_t> words);

 private:
  Tensor tensor_;
  float default_weight_;  // Of the ranks that share a sample, only the first counts it.
  std::vector<std::string> names_;
};

}  // namespace tessera
