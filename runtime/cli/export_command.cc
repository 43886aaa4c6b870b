#include "tessera/runtime/checkpoint/export.h"
#include "tessera/runtime/checkpoint/lora_export.h"
#include "tessera/runtime/cli/commands.h"
#include "tessera/runtime/cli/config_file.h"
#include "tessera/runtime/cli/find_checkpoint.h"
#include "tessera/runtime/cli/run_record.h"
#include "tessera/runtime/cli/train_flags.h"

namespace tessera {
namespace {

class ExportJob {
 public:
  explicit ExportJob(const Application& application) : application_(application) {}

  std::vector<Flag> Flags() {
    std::vector<std::string> dtypes = {"auto"};
    for (const HubDType& each : HubDTypes()) dtypes.emplace_back(each.name);
    std::vector<Flag> flags = {
        ChoiceFlag("dtype", "Of the weights; auto keeps the source model's", dtype_, dtypes),
        SizeFlag("max-shard-size", "Split the weights into indexed files of at most this size",
                 max_shard_size_),
        SwitchFlag("best", "Take the run's checkpoint with the lowest eval_loss", best_),
        SwitchFlag("adapter", "Of a LoRA run, write only the adapters, for peft", adapter_)};
    // These say where the inputs of a LoRA run are now.
    for (Flag flag : application_.flags) {
      if (!flag.may_change || std::ranges::count(flags, flag.name, &Flag::name) > 0) continue;
      // A program that can reopen its model alone needs no data.
      if (application_.reopen && flag.arity == Flag::Arity::kMany) continue;
      flag.help = "Of a LoRA run, in place of the value that it had";
      moved_.insert(flag.name);
      flags.push_back(std::move(flag));
    }
    return flags;
  }

  absl::Status Run(const Parsed& parsed) {
    if (max_shard_size_ == 0) return Refusal("--max-shard-size must be above 0");
    if (max_shard_size_ && adapter_) return Refusal("--max-shard-size cannot go with --adapter");
    std::erase_if(moved_, [&](const auto& name) { return !parsed.given.contains(name); });
    const std::string& source = parsed.operands[0];
    const std::string& folder = parsed.operands[1];
    if (best_) {
      TESSERA_ASSIGN_OR_RETURN(auto best, OpenBest(source));
      return Export(best.second, best.first, folder);
    }
    return WithCheckpoints(source, [&](const auto& checkpoints) -> absl::Status {
      TESSERA_ASSIGN_OR_RETURN(CheckpointReader reader, OpenAndHold(checkpoints.back()));
      return Export(reader, checkpoints.back(), folder);
    });
  }

 private:
  absl::Status Export(CheckpointReader& reader, const std::string& checkpoint,
                      const std::string& folder) const {
    TESSERA_RETURN_IF_ERROR(reader.manifest().base.empty()
                                ? ExportFullRun(reader, checkpoint, folder)
                                : ExportLoraRun(reader, checkpoint, folder));
    Print(absl::StrCat("exported ", checkpoint, " to ", folder, "\n"));
    return absl::OkStatus();
  }

  ExportOptions Options() const {
    ExportOptions options{.max_shard_bytes = max_shard_size_.value_or(INT64_MAX)};
    for (const HubDType& each : HubDTypes()) {
      if (each.name == dtype_) options.dtype = &each;
    }
    return options;
  }

  absl::Status ExportFullRun(CheckpointReader& reader, const std::string& checkpoint,
                             const std::string& folder) const {
    if (!adapter_ && moved_.empty()) return ExportWeights(reader, folder, Options());
    return Refusal("--", adapter_ ? "adapter" : *moved_.begin(), " is for a LoRA run, but ",
                   checkpoint, " holds a whole model");
  }

  // The checkpoint lacks the base, so the program has to make its model as the run did.
  absl::Status ExportLoraRun(CheckpointReader& reader, const std::string& checkpoint,
                             const std::string& folder) const {
    const RunRecord& notes = reader.manifest().notes;
    TrainFlags run;
    TESSERA_ASSIGN_OR_RETURN(const std::vector<Flag> flags, run.After(application_.flags));
    std::set<std::string> given = moved_;
    TESSERA_RETURN_IF_ERROR(ApplyConfig(FlagsAsToml(notes, flags), checkpoint, flags, given));
    const absl::StatusOr<Task> task =
        OpenTask(application_, Purpose::kTrain, {{.reads_data = false, .reads_eval_data = false}});
    const std::optional<lora::Options> options = run.lora.ToOptions();
    if (!task.ok() || !options) {
      return Refusal("cannot open the base model of ", checkpoint, ": ",
                     task.ok() ? "it has no --lora-rank" : task.status().message(),
                     "\n  Export with the program that trained it. If the base has moved, give its "
                     "new place with the flag that named it, such as --model.");
    }
    TESSERA_RETURN_IF_ERROR(CheckSameIdentities(notes, *task));

    TESSERA_ASSIGN_OR_RETURN(const auto mesh, Mesh::Create(World::Alone(), Device::Cpu()));
    const std::unique_ptr<Model> model = task->model(mesh);
    TESSERA_RETURN_IF_ERROR(lora::Attach(*model, *options));
    LoraExport lora(reader, *model, mesh->device(), static_cast<uint64_t>(run.seed));
    return adapter_ ? lora.WriteAdapters(folder, *options, task->base_model, Options())
                    : lora.WriteMerged(folder, Options());
  }

  const Application& application_;
  std::string dtype_ = "fp32";
  std::optional<int64_t> max_shard_size_;
  bool best_ = false;
  bool adapter_ = false;
  std::set<std::string> moved_;  // The program's flags that it takes; after parsing, those given.
};

}  // namespace

absl::StatusOr<int> ExportCommand(const Invocation& invocation) {
  ExportJob job(invocation.application);
  return WithOperands(
      invocation,
      {"", "Writes the weights of a checkpoint, or a run's newest, as a Hugging Face folder.",
       job.Flags(), "RUN|CHECKPOINT DIR", 2, 2},
      [&](const Parsed& parsed) { return job.Run(parsed); });
}

}  // namespace tessera
