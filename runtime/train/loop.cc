#include "tessera/runtime/train/loop.h"

#include <cmath>
#include <deque>

#include "tessera/tensor/status.h"

namespace tessera {
namespace {

class Loop {
 public:
  Loop(Trainer& trainer, const LoopOptions& options)
      : trainer_(trainer),
        options_(options),
        device_(trainer.mesh().device()),
        last_step_(trainer.recipe().schedule.steps),
        finished_(options.steps_done) {}

  absl::StatusOr<int64_t> Run() {
    last_end_ = device_.compute().TakeStamp()();
    // The CPU that would queue ahead is the one that computes, so there it would only delay a stop.
    const size_t lead = device_.kind() == DeviceKind::kCuda ? 1 : 0;
    for (int64_t step = finished_ + 1; step <= last_step_; ++step) {
      const absl::Status staged = trainer_.Stage(step);
      TESSERA_RETURN_IF_ERROR(FinishDownTo(PausesAfter(step - 1) ? 0 : lead));
      if (!stopping_) StopOnBadData(trainer_.mesh().world().Agree(staged));
      if (stopping_) break;
      if (options_.observer != nullptr) options_.observer->BeforeStep(step);
      queued_.push_back(
          {trainer_.Queue(step), device_.compute().TakeStamp(), device_.compute().Record()});
      TESSERA_RETURN_IF_ERROR(FinishDownTo(1));
    }
    TESSERA_RETURN_IF_ERROR(FinishDownTo(0));

    if (options_.observer != nullptr) TESSERA_RETURN_IF_ERROR(options_.observer->Finish());
    if (options_.store != nullptr) {
      const bool will_go_on = finished_ < last_step_ && bad_data_.ok();
      if (saved_ < finished_ && (options_.saves_last_step || will_go_on)) {
        TESSERA_RETURN_IF_ERROR(Save(/*in_background=*/false));
      }
      TESSERA_RETURN_IF_ERROR(options_.store->Close());
    }
    if (bad_data_.ok()) return finished_;
    const bool is_saved = finished_ > 0 && saved_ == finished_;
    return absl::Status(
        bad_data_.code(),
        absl::StrCat(
            bad_data_.message(),
            is_saved ? absl::StrCat("\n  The run is saved at step ", finished_, ".") : ""));
  }

 private:
  // A host that is far ahead blocks in its launches, so when it sees a step end is not when it did.
  struct QueuedStep {
    StepResult result;
    Stamp end;
    Event ended;  // Once it has, neither of the others has to wait.
  };

  // The weights are sound, so the run ends as it would on a signal. All ranks have the same status.
  void StopOnBadData(const absl::Status& status) {
    bad_data_.Update(status);
    stopping_ = stopping_ || !status.ok();
  }

  bool SavesAfter(int64_t step) const {
    return options_.store != nullptr && options_.save_every > 0 &&
           step % options_.save_every == 0 && step < last_step_;
  }
  bool EndsObservation(int64_t step) const {
    return options_.observer != nullptr && options_.observer->last_step() == step;
  }
  // Whether something must see the weights or the streams as this step leaves them.
  bool PausesAfter(int64_t step) const {
    return trainer_.NextEvaluation(step) == step || SavesAfter(step) || EndsObservation(step);
  }

  absl::Status FinishDownTo(size_t count) {
    for (; queued_.size() > count; queued_.pop_front()) {
      const QueuedStep& step = queued_.front();
      step.ended.Synchronize("the host reads the step's report and its time");
      const StepReport& report = step.result.Wait();
      ++finished_;
      TESSERA_RETURN_IF_ERROR(Conclude(report, step.end()));
      TESSERA_RETURN_IF_ERROR(CheckFinite(report));
      if (SavesAfter(finished_)) TESSERA_RETURN_IF_ERROR(Save(options_.saves_in_background));
    }
    return absl::OkStatus();
  }

  absl::Status Conclude(const StepReport& report, double end) {
    const double seconds = end - std::exchange(last_end_, end);
    StepMetrics metrics{.step = finished_,
                        .loss = report.loss,
                        .grad_norm = report.gradient_norm,
                        .lr = trainer_.recipe().schedule.At(finished_ - 1),
                        .step_s = seconds,
                        .tokens_per_s = static_cast<double>(trainer_.tokens_per_step()) / seconds,
                        .skipped = !report.applied,
                        .own = report.metrics};
    if (EndsObservation(finished_)) TESSERA_RETURN_IF_ERROR(options_.observer->Finish());
    if (trainer_.NextEvaluation(finished_) == finished_) metrics.evaluation = Evaluate();

    // Among the hosts, and not in the step's own all-reduce, which was queued a step or two ago.
    std::array<int64_t, 5> largest = {
        device_.memory().peak_bytes, device_.memory().peak_reserved_bytes, MaxRssBytes(),
        options_.wants_to_stop() ? 1 : 0, saving_ && options_.store->busy() ? 1 : 0};
    trainer_.mesh().world().TakeLargest("the end of a step", largest);
    const auto [peak, reserved, rss, stop, busy] = largest;
    metrics.peak_bytes = peak;
    metrics.reserved_bytes = reserved;
    metrics.max_rss_bytes = rss;
    stopping_ = stopping_ || stop != 0;
    TESSERA_RETURN_IF_ERROR(options_.report(metrics));
    if (!saving_ || busy != 0) return absl::OkStatus();
    saving_ = false;
    return options_.store->Finish();
  }

  // Empty if it could not be finished.
  Evaluation Evaluate() {
    double deadline = HUGE_VAL;
    const absl::StatusOr<Evaluation> evaluation = trainer_.Evaluate([&] {
      const double now = Now();
      if (options_.wants_to_stop()) {
        deadline = std::min(deadline, now + options_.evaluation_grace_seconds);
      }
      return now >= deadline;
    });
    if (!absl::IsCancelled(evaluation.status())) {
      StopOnBadData(evaluation.status());
    } else if (trainer_.mesh().world().rank() == 0) {
      PrintWarning(absl::StrCat("the job is stopping, so step ", finished_, " is not evaluated"));
    }
    return evaluation.value_or(Evaluation());
  }

  absl::Status CheckFinite(const StepReport& report) {
    skipped_ = std::isfinite(report.loss + report.gradient_norm) ? 0 : skipped_ + 1;
    if (skipped_ < kMostSkippedSteps) return absl::OkStatus();
    if (options_.store != nullptr) TESSERA_RETURN_IF_ERROR(options_.store->Close());
    return absl::AbortedError(absl::StrCat(
        "the loss or the gradients were not finite in steps ", finished_ - skipped_ + 1, " to ",
        finished_,
        ", none of which changed the weights; lower --lr, or check the data and the weights"));
  }

  absl::Status Save(bool in_background) {
    TrainingState state{trainer_.State()};
    TESSERA_RETURN_IF_ERROR(options_.prepare_save(finished_, state));
    saved_ = finished_;
    saving_ = in_background;
    return options_.store->Save(finished_, state, in_background);
  }

  Trainer& trainer_;
  const LoopOptions& options_;
  Device& device_;
  int64_t last_step_;
  int64_t finished_;
  int64_t saved_ = finished_;
  std::deque<QueuedStep> queued_;
  double last_end_ = 0;
  int skipped_ = 0;  // In a row.
  bool saving_ = false;
  bool stopping_ = false;
  absl::Status bad_data_;
};

}  // namespace

absl::StatusOr<int64_t> RunLoop(Trainer& trainer, const LoopOptions& options) {
  return Loop(trainer, options).Run();
}

}  // namespace tessera
