#include "tessera/runtime/train/trainer.h"

#include <cmath>
#include <utility>

#include "tessera/runtime/train/evaluation.h"

namespace tessera {

absl::StatusOr<std::unique_ptr<Trainer>> Trainer::Create(std::shared_ptr<Mesh> mesh, Model& model,
                                                         const DataSource& data,
                                                         const DataSource* eval_data,
                                                         const Recipe& recipe) {
  if (recipe.batch < 1 || recipe.micro_batch < 1 || data.size() < 1 || data.fields().empty()) {
    return Refusal("training needs a batch, a micro-batch and data of at least one sample");
  }
  std::unique_ptr<Trainer> trainer(new Trainer(std::move(mesh), model, data, eval_data, recipe));
  for (Module* block : model.blocks()) {
    block->set_recompute(recipe.recompute);
    trainer->sharding_.FullyShard(*block);
  }
  trainer->sharding_.FullyShard(model);
  TESSERA_RETURN_IF_ERROR(trainer->sharding_.Materialize());
  trainer->optimizer_.emplace(model.Parameters(), recipe.adamw);
  return trainer;
}

Trainer::Trainer(std::shared_ptr<Mesh> mesh, Model& model, const DataSource& data,
                 const DataSource* eval_data, const Recipe& recipe)
    : mesh_(std::move(mesh)),
      model_(model),
      eval_data_(eval_data),
      recipe_(recipe),
      tokens_per_sample_(data.fields().front().shape.elements()),
      runner_(*mesh_, data,
              SampleOrder(data.size(),
                          recipe.shuffle ? std::optional(recipe.sharding.seed) : std::nullopt),
              recipe.batch, recipe.micro_batch),
      sharding_(mesh_, recipe.sharding) {}

absl::Status Trainer::Run(const Listener& listener) {
  mesh_->device().compute().Synchronize("the first step's time leaves out the set-up");
  last_end_ = Clock::now();
  std::optional<QueuedStep> previous;
  for (int64_t step = 0; step < recipe_.schedule.steps; ++step) {
    const absl::Status staged = runner_.Stage(step * recipe_.batch, recipe_.batch);
    std::optional<QueuedStep> current;
    if (staged.ok()) current = Queue(step);
    if (previous) TESSERA_RETURN_IF_ERROR(Finish(*previous, listener));
    TESSERA_RETURN_IF_ERROR(staged);
    previous = std::move(current);
    // Evaluation must see this step's weights, so nothing may be queued behind it.
    if (EvaluatesAfter(step) || step + 1 == recipe_.schedule.steps) {
      TESSERA_RETURN_IF_ERROR(Finish(*std::exchange(previous, std::nullopt), listener));
    }
  }
  return absl::OkStatus();
}

Trainer::QueuedStep Trainer::Queue(int64_t step) {
  runner_.Run([&](const Batch& batch, const Pass& pass, bool last) {
    const RandomScope random(
        {.seed = recipe_.sharding.seed, .step = step, .first_sample = pass.first});
    sharding_.SetGradientSync(last ? GradientSync::kFull : GradientSync::kDeferred);
    const Loss loss = model_(batch);
    if (pass.count > 0) {
      loss.Backward();
    } else {
      loss.SkipBackward();
    }
  });
  optimizer_->set_lr(recipe_.schedule.At(step));
  const MemoryStats& memory = mesh_->device().memory();
  return {step, optimizer_->Step({memory.peak_bytes, memory.peak_reserved_bytes, MaxRssBytes()})};
}

bool Trainer::EvaluatesAfter(int64_t step) const {
  return eval_data_ != nullptr &&
         (step + 1 == recipe_.schedule.steps ||
          (recipe_.eval_every > 0 && (step + 1) % recipe_.eval_every == 0));
}

absl::Status Trainer::Finish(const QueuedStep& queued, const Listener& listener) {
  const StepReport& report = queued.result.Wait();
  const Clock::time_point end = Clock::now();
  const double seconds = std::chrono::duration<double>(end - std::exchange(last_end_, end)).count();
  StepMetrics metrics{
      .step = queued.step + 1,
      .loss = report.loss,
      .grad_norm = report.gradient_norm,
      .lr = recipe_.schedule.At(queued.step),
      .step_s = seconds,
      .tokens_per_s = static_cast<double>(recipe_.batch * tokens_per_sample_) / seconds,
      .peak_bytes = report.gauges[0],
      .reserved_bytes = report.gauges[1],
      .max_rss_bytes = report.gauges[2],
      .skipped = !report.applied};
  if (EvaluatesAfter(queued.step)) {
    TESSERA_ASSIGN_OR_RETURN(metrics.eval_loss,
                             Evaluate(*mesh_, model_, *eval_data_, recipe_.micro_batch));
    last_end_ = Clock::now();
  }
  TESSERA_RETURN_IF_ERROR(listener(metrics));

  skipped_in_a_row_ = std::isfinite(report.loss + report.gradient_norm) ? 0 : skipped_in_a_row_ + 1;
  if (skipped_in_a_row_ < kMostSkippedSteps) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat(
      "the loss or the gradients were not finite in steps ", metrics.step - kMostSkippedSteps + 1,
      " to ", metrics.step,
      ", none of which changed the weights; lower --lr, or check the data and the weights"));
}

}  // namespace tessera
