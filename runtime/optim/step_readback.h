#pragma once

#include <array>
#include <vector>

#include "tessera/runtime/optim/step_result.h"
#include "tessera/tensor/device.h"
#include "tessera/tensor/tensor.h"

namespace tessera::internal {

// Copies each step's report from the device to the host, through two pinned buffers in turn.
class StepReadback {
 public:
  explicit StepReadback(Device& device);
  ~StepReadback();
  StepReadback(const StepReadback&) = delete;
  StepReadback& operator=(const StepReadback&) = delete;

  // `decision` is a `StepDecision`, and `totals` the sum of all ranks' `LossTotals`.
  StepResult Post(const Tensor& decision, const Tensor& totals,
                  const std::vector<std::string>& metric_names);

 private:
  struct Buffer {
    Tensor words;
    std::weak_ptr<StepResult::State> reader;
  };

  Stream& compute_;
  std::array<Buffer, 2> buffers_;
  size_t posted_ = 0;
};

}  // namespace tessera::internal
