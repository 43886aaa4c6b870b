#include "tessera/runtime/optim/step_result.h"

#include <algorithm>

#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/kernels/optimizer.h"
#include "tessera/tensor/launch.h"

namespace tessera {
namespace {

constexpr int64_t kDecisionWords = kernels::StepDecision::kWords;
constexpr int64_t kGaugeCount = std::tuple_size_v<Gauges>;

}  // namespace

const StepReport& StepResult::Wait() const {
  TESSERA_CHECK(state_ != nullptr, "this StepResult belongs to no step");
  if (state_->report) return *state_->report;
  state_->written.Synchronize("the host reads the step's report");
  const In words = AccessOnHost<In>("ReadStepReport", state_->words);
  const auto& decision = *words.data<kernels::StepDecision>();
  StepReport report{.loss = decision.loss,
                    .weight = decision.weight,
                    .gradient_norm = decision.gradient_norm,
                    .applied = decision.applies != 0};
  report.gauges.fill(INT64_MIN);
  for (int64_t i = 0; i < words.elements() - kDecisionWords; ++i) {
    int64_t& gauge = report.gauges[i % kGaugeCount];
    gauge = std::max(gauge, words.data<int64_t>()[kDecisionWords + i]);
  }
  *state_ = {.report = report};
  return *state_->report;
}

StepMailbox::StepMailbox(Device& device, int ranks) : compute_(device.compute()) {
  for (Box& box : boxes_) {
    box.words = Tensor::Empty(device.host(), {kDecisionWords + ranks * kGaugeCount}, kInt64,
                              {.category = MemoryCategory::kWorkspace});
  }
  device.host().compute().Synchronize("the device writes to blocks of the host's pool");
}

StepMailbox::~StepMailbox() {
  compute_.Drain("the last report is written to memory that is freed");
}

StepResult StepMailbox::Post(const Tensor& decision, const Tensor& gauges) {
  Box& box = boxes_[posted_++ % boxes_.size()];
  // Whoever still holds the result of two steps ago may yet ask for it.
  StepResult result;
  result.state_ = box.reader.lock();
  if (result.state_ != nullptr) result.Wait();

  Launch(compute_, kernels::Copy{decision, box.words.Narrow(0, kDecisionWords)});
  Launch(compute_, kernels::Copy{gauges, box.words.Narrow(kDecisionWords, gauges.elements())});
  result.state_ = std::make_shared<StepResult::State>();
  *result.state_ = {.words = box.words, .written = compute_.Record()};
  box.reader = result.state_;
  return result;
}

}  // namespace tessera
