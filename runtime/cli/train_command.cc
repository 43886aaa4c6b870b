#include "tessera/tools/cli/train_command.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <filesystem>

#include "absl/strings/str_format.h"
#include "tessera/models/open_model.h"
#include "tessera/runtime/data/text_data.h"
#include "tessera/runtime/train/progress.h"
#include "tessera/runtime/train/run_folder.h"
#include "tessera/runtime/train/terminal.h"
#include "tessera/tools/cli/train_flags.h"

namespace tessera {
namespace {

constexpr const char* kMemoryAdvice =
    "\n  To need less: a smaller --micro-batch or --seq-len, --recompute, --offload, or more "
    "ranks.";

void Print(const std::string& text) {
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
}

class TrainJob {
 public:
  TrainJob(std::shared_ptr<World> world, TrainFlags flags)
      : world_(std::move(world)), flags_(std::move(flags)) {}

  // Everything that can refuse the job. The run's folder is touched only once all else is in order.
  absl::Status Prepare() {
    world_->set_timeout(*flags_.timeout);
    TrainFlags shared = flags_;
    shared.threads.reset();  // Hosts may differ in their cores.
    TESSERA_RETURN_IF_ERROR(world_->RequireSame("their flags", ToToml(shared.AsCommand().flags)));
    TESSERA_RETURN_IF_ERROR(world_->Agree(OpenInputs()));
    TESSERA_RETURN_IF_ERROR(world_->RequireSame(
        "the data", absl::StrCat(data_->tokens(), " tokens to train on\n",
                                 eval_data_ ? eval_data_->tokens() : 0, " tokens to evaluate on")));
    TESSERA_ASSIGN_OR_RETURN(placement_, OpenDevice(*world_, flags_.ToPlacement()));
    TESSERA_ASSIGN_OR_RETURN(
        const auto mesh,
        Mesh::Create(world_, placement_.device, {.replicas = static_cast<int>(*flags_.replicas)}));
    FillDefaults();
    TESSERA_ASSIGN_OR_RETURN(trainer_, Trainer::Create(mesh, *model_.model, *data_,
                                                       eval_data_.get(), flags_.ToRecipe()));
    return world_->Agree(leads() ? CreateFolder() : absl::OkStatus());
  }

  absl::Status Run() {
    if (!leads()) return trainer_->Run([](const StepMetrics&) { return absl::OkStatus(); });
    Print(Introduction());
    ProgressView view(*flags_.steps);
    const int columns = TerminalColumns();
    TESSERA_RETURN_IF_ERROR(trainer_->Run([&](const StepMetrics& metrics) {
      Print(view.Update(metrics, columns));
      return folder_->Append(metrics);
    }));
    Print(absl::StrCat("metrics  ", folder_->metrics_path(), "\n"));
    return absl::OkStatus();
  }

 private:
  bool leads() const { return world_->rank() == 0; }

  absl::Status OpenInputs() {
    TESSERA_ASSIGN_OR_RETURN(model_, OpenModel(flags_.model, flags_.dropout));
    const LanguageModel& model = *model_.model;
    const int64_t length = flags_.seq_len.value_or(std::min<int64_t>(model_.context, 1024));
    flags_.seq_len = length;
    if (length > model.most_positions().value_or(length)) {
      return Refusal("--seq-len ", length, " is beyond the ", *model.most_positions(),
                     " positions of ", flags_.model, "; give at most that");
    }
    TESSERA_ASSIGN_OR_RETURN(data_, TextData::Open(flags_.data, length, model.vocabulary()));
    if (!flags_.eval_data.empty()) {
      TESSERA_ASSIGN_OR_RETURN(eval_data_,
                               TextData::Open(flags_.eval_data, length, model.vocabulary()));
    }
    if (flags_.epochs) {
      const double steps = std::ceil(*flags_.epochs * static_cast<double>(data_->size()) /
                                     static_cast<double>(*flags_.batch));
      if (steps > 1e9)
        return Refusal("--epochs ", *flags_.epochs, " makes more than a billion steps");
      flags_.steps = static_cast<int64_t>(steps);
      flags_.epochs.reset();
    }
    return RunFolder::CheckUnused(flags_.out);
  }

  void FillDefaults() {
    flags_.steps = flags_.steps.value_or(1000);
    flags_.warmup = flags_.warmup.value_or(*flags_.steps / 20);
    flags_.lr = flags_.lr.value_or(model_.learning_rate);
    flags_.micro_batch = flags_.micro_batch.value_or(CeilDiv(*flags_.batch, world_->size()));
    if (flags_.dtype.empty())
      flags_.dtype = placement_.device->kind() == DeviceKind::kCuda ? "bf16" : "fp32";
  }

  // The saved flags name their inputs by absolute paths, so that they serve from any folder.
  absl::Status CreateFolder() {
    const auto make_absolute = [](std::string& path) { path = std::filesystem::absolute(path); };
    TrainFlags saved = flags_;
    if (!model_.is_preset) make_absolute(saved.model);
    std::ranges::for_each(saved.data, make_absolute);
    std::ranges::for_each(saved.eval_data, make_absolute);
    TESSERA_ASSIGN_OR_RETURN(folder_,
                             RunFolder::Create(flags_.out, ToToml(saved.AsCommand().flags)));
    return absl::OkStatus();
  }

  std::string Introduction() const {
    double parameters = 0;
    for (const Parameter& parameter : model_.model->Parameters()) {
      parameters += static_cast<double>(parameter.shape().elements());
    }
    const auto seen = static_cast<double>(*flags_.steps * *flags_.batch);
    return absl::StrFormat(
        "model    %s: %s parameters, %s weights\n"
        "data     %s tokens; %d steps of %d x %d make %.3g epochs\n"
        "device   %d %s on %s, %s, ZeRO stage %d%s\n",
        flags_.model, FormatCount(parameters), model_.pretrained ? "pretrained" : "random",
        FormatCount(static_cast<double>(data_->tokens())), *flags_.steps, *flags_.batch,
        *flags_.seq_len, seen / static_cast<double>(data_->size()), world_->size(),
        world_->size() == 1 ? "rank" : "ranks, each", placement_.device->Describe(), flags_.dtype,
        *flags_.zero_stage,
        placement_.why_not_cuda.empty() ? ""
                                        : "\n         not on CUDA: " + placement_.why_not_cuda);
  }

  std::shared_ptr<World> world_;
  TrainFlags flags_;
  OpenedModel model_;
  std::unique_ptr<TextData> data_;
  std::unique_ptr<TextData> eval_data_;
  Placement placement_;
  std::unique_ptr<Trainer> trainer_;
  std::optional<RunFolder> folder_;
};

}  // namespace

absl::Status Train(const std::shared_ptr<World>& world, const std::vector<std::string>& arguments) {
  TrainFlags flags;
  TESSERA_ASSIGN_OR_RETURN(const std::string help,
                           world->Agree(ParseArguments(flags.AsCommand(), arguments)));
  if (!help.empty()) {
    if (world->rank() == 0) Print(help);
    return absl::OkStatus();
  }
  TESSERA_RETURN_IF_ERROR(world->Agree(flags.Check()));

  // Failures are caught while the job still stands: taking it down would wait for the other ranks.
  TrainJob job(world, std::move(flags));
  try {
    TESSERA_RETURN_IF_ERROR(job.Prepare());
    if (const absl::Status status = job.Run(); !status.ok())
      world->Fail(std::string(status.message()));
  } catch (const OutOfMemory& error) {
    world->Fail(absl::StrCat(error.what(), kMemoryAdvice));
  } catch (const std::exception& error) {
    world->Fail(error.what());
  }
  return absl::OkStatus();
}

}  // namespace tessera
