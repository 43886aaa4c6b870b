#include "tessera/runtime/optim/step_readback.h"

#include <optional>

#include "tessera/runtime/loss_totals.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/launch.h"

namespace tessera {

struct StepResult::State {
  Tensor words;  // In pinned memory.
  Event written;
  std::vector<std::string> metric_names;
  std::optional<StepReport> report;
};

const StepReport& StepResult::Wait() const {
  TESSERA_CHECK(state_ != nullptr, "this StepResult belongs to no step");
  if (state_->report) return *state_->report;
  state_->written.Synchronize("the host reads the step's report");
  const In words = AccessOnHost<In>("ReadStepReport", state_->words);
  const auto& decision = *words.data<StepDecision>();
  const std::span totals(words.data<int64_t>() + StepDecision::kWords, LossTotals::kMostWords);
  StepReport report{.loss = decision.loss,
                    .weight = decision.weight,
                    .gradient_norm = decision.gradient_norm,
                    .applied = decision.applies != 0};
  if (!state_->metric_names.empty())
    report.metrics = LossTotals::Means(state_->metric_names, totals);
  *state_ = {.report = std::move(report)};
  return *state_->report;
}

namespace internal {

StepReadback::StepReadback(Device& device) : compute_(device.compute()) {
  for (Buffer& buffer : buffers_) {
    buffer.words = Tensor::Empty(device.host(), {StepDecision::kWords + LossTotals::kMostWords},
                                 kInt64, {.category = MemoryCategory::kWorkspace});
  }
  device.host().compute().Synchronize("the device writes to blocks of the host's allocator");
}

StepReadback::~StepReadback() {
  compute_.Drain("the last report is written to memory that is freed");
}

StepResult StepReadback::Post(const Tensor& decision, const Tensor& totals,
                              const std::vector<std::string>& metric_names) {
  Buffer& buffer = buffers_[posted_++ % buffers_.size()];
  // Whoever still holds the result of two steps ago may yet ask for it.
  StepResult result;
  result.state_ = buffer.reader.lock();
  if (result.state_ != nullptr) result.Wait();

  Launch(compute_, kernels::Copy{decision, buffer.words.Narrow(0, StepDecision::kWords)});
  if (!metric_names.empty()) {
    Launch(compute_,
           kernels::Copy{totals, buffer.words.Narrow(StepDecision::kWords, totals.elements())});
  }
  result.state_ = std::make_shared<StepResult::State>();
  *result.state_ = {
      .words = buffer.words, .written = compute_.Record(), .metric_names = metric_names};
  buffer.reader = result.state_;
  return result;
}

}  // namespace internal
}  // namespace tessera
