#include "tessera/tools/cli/train_flags.h"

#include "tessera/models/open_model.h"
#include "tessera/tensor/stream_checker.h"

namespace tessera {
namespace {

// Far beyond any real run, and small enough that no product of them overflows.
constexpr int64_t kMostSteps = 1'000'000'000;
constexpr int64_t kMostSamples = 1 << 24;
constexpr Bounds kAboveZero{.low_is_allowed = false};
constexpr Bounds kBelowOne{.high = 1, .high_is_allowed = false};

Flag Excluding(Flag flag, const char* other) {
  flag.excludes = other;
  return flag;
}

}  // namespace

Command TrainFlags::AsCommand() {
  return {
      .name = "tessera train",
      .description = "Trains a language model, sharded over the ranks that mpirun starts.",
      .flags = {
          TextFlag("model", "DIR|PRESET", "A Hugging Face folder, or one of " + PresetNames(),
                   model),
          FilesFlag("data", "Text to train on; each byte is a token", data),
          FilesFlag("eval-data", "Text to evaluate on", eval_data),
          CountFlag("eval-every", "Steps between evaluations (only after the last)", eval_every, 0,
                    kMostSteps),
          TextFlag("out", "DIR", "The run's folder", out),
          Excluding(CountFlag("steps", "The length of the run (1000)", steps, 1, kMostSteps),
                    "epochs"),
          Excluding(NumberFlag("epochs", "The same in passes over the data", epochs, kAboveZero),
                    "steps"),
          CountFlag("seq-len", "Tokens in a sequence (the model's context, at most 1024)", seq_len,
                    1, kMostSamples),
          CountFlag("batch", "Sequences in a step, over all ranks", batch, 1, kMostSamples),
          CountFlag("micro-batch", "Sequences in one pass of one rank (its share)", micro_batch, 1,
                    kMostSamples),
          NumberFlag("lr", "The peak learning rate (by model)", lr, {}),
          ChoiceFlag("schedule", "How the learning rate falls", schedule, {"cosine", "constant"}),
          CountFlag("warmup", "Steps over which it rises (a twentieth of all)", warmup, 0,
                    kMostSteps),
          NumberFlag("weight-decay", "For parameters of two or more dimensions", weight_decay, {}),
          NumberFlag("clip", "The largest gradient norm; 0 for no limit", clip, {}),
          NumberFlag("beta1", "AdamW's first decay", beta1, kBelowOne),
          NumberFlag("beta2", "AdamW's second decay", beta2, kBelowOne),
          NumberFlag("eps", "AdamW's epsilon", eps, {.low = 1e-30}),
          CountFlag("seed", "For random weights, shuffling and dropout", seed, 0, INT64_MAX),
          SwitchFlag("no-shuffle", "Take the samples in order", no_shuffle),
          NumberFlag("dropout", "Overrides the model's probabilities", dropout, {.high = 0.999}),
          ChoiceFlag("device", "Where to compute", device, {"auto", "cpu", "cuda"}),
          CountFlag("threads", "CPU threads for each rank (its share of the cores)", threads, 1,
                    1024),
          ChoiceFlag("dtype", "The compute type (bf16 on CUDA, fp32 on the CPU)", dtype,
                     {"fp32", "bf16"}),
          CountFlag("zero-stage", "0 shards nothing, 1 optimizer state, 2 gradients too, 3 all",
                    zero_stage, 0, 3),
          CountFlag("replicas", "Copies of the model, each sharded over ranks/N", replicas, 1,
                    kMostSamples),
          ChoiceFlag("offload", "What to keep in host memory", offload,
                     {"none", "optimizer", "all"}),
          SwitchFlag("recompute", "Keep only each block's input, and run it again in backward",
                     recompute),
          SizeFlag("memory-limit", "A cap on each rank's device memory, such as 512MiB",
                   memory_limit),
          SwitchFlag("reproducible", "The same bits on any number of ranks; needs --micro-batch",
                     reproducible),
          SwitchFlag("check-streams", "Check every operation for races between streams",
                     check_streams),
          NumberFlag("timeout", "Seconds to wait for other ranks in one collective", timeout,
                     {.low = 1}),
          SwitchFlag("no-save", "Write no checkpoint; this version never does", no_save),
      }};
}

absl::Status TrainFlags::Check() const {
  if (model.empty())
    return Refusal("--model is missing: give a Hugging Face folder, or one of ", PresetNames());
  if (data.empty()) return Refusal("--data is missing: give the text files to train on");
  if (eval_every.value_or(0) > 0 && eval_data.empty())
    return Refusal("--eval-every needs --eval-data");
  if (reproducible && !micro_batch) {
    return Refusal(
        "--reproducible needs --micro-batch, because its default depends on the number of ranks");
  }
  return absl::OkStatus();
}

PlacementOptions TrainFlags::ToPlacement() const {
  PlacementOptions options{.threads = static_cast<int>(threads.value_or(0)),
                           .device = {.memory_limit = memory_limit.value_or(0)}};
  if (device != "auto") options.kind = device == "cuda" ? DeviceKind::kCuda : DeviceKind::kCpu;
  if (check_streams) options.device.observer = std::make_shared<StreamChecker>();
  return options;
}

Recipe TrainFlags::ToRecipe() const {
  return {.schedule = {.peak = *lr,
                       .warmup = *warmup,
                       .steps = *steps,
                       .decay = schedule == "cosine" ? Decay::kCosine : Decay::kConstant},
          .batch = *batch,
          .micro_batch = *micro_batch,
          .shuffle = !no_shuffle,
          .recompute = recompute,
          .eval_every = eval_every.value_or(0),
          .adamw = {.beta1 = *beta1,
                    .beta2 = *beta2,
                    .eps = *eps,
                    .weight_decay = *weight_decay,
                    .clip = *clip},
          .sharding = {.compute_dtype = dtype == "bf16" ? kBFloat16 : kFloat32,
                       .zero_stage = static_cast<int>(*zero_stage),
                       .offload = offload == "none"  ? Offload::kNone
                                  : offload == "all" ? Offload::kAll
                                                     : Offload::kOptimizer,
                       .reproducible = reproducible,
                       .seed = static_cast<uint64_t>(*seed)}};
}

}  // namespace tessera
