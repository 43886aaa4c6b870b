#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tessera/collectives/placement.h"
#include "tessera/runtime/train/trainer.h"
#include "tessera/tools/cli/parse.h"

namespace tessera {

// The settings of `tessera train`. Those that start unset get defaults that depend on the model,
// the data or the device.
struct TrainFlags {
  std::string model;
  std::vector<std::string> data;
  std::vector<std::string> eval_data;
  std::optional<int64_t> eval_every;
  std::string out = "run";

  std::optional<int64_t> steps;
  std::optional<double> epochs;
  std::optional<int64_t> seq_len;
  std::optional<int64_t> batch = 16;
  std::optional<int64_t> micro_batch;
  std::optional<double> lr;
  std::string schedule = "cosine";
  std::optional<int64_t> warmup;
  std::optional<double> weight_decay = 0.1;
  std::optional<double> clip = 1.0;
  std::optional<double> beta1 = 0.9;
  std::optional<double> beta2 = 0.95;
  std::optional<double> eps = 1e-8;
  std::optional<int64_t> seed = 0;
  bool no_shuffle = false;
  std::optional<double> dropout;

  std::string device = "auto";
  std::optional<int64_t> threads;
  std::string dtype;
  std::optional<int64_t> zero_stage = 3;
  std::optional<int64_t> replicas = 1;
  std::string offload = "none";
  bool recompute = false;
  std::optional<int64_t> memory_limit;
  bool reproducible = false;
  bool check_streams = false;
  std::optional<double> timeout = kDefaultTimeoutSeconds;
  bool no_save = false;

  // Its flags point into this object.
  Command AsCommand();
  // Refuses what is missing, and flags that do not go together.
  absl::Status Check() const;

  PlacementOptions ToPlacement() const;
  // Once all defaults are filled in.
  Recipe ToRecipe() const;
};

}  // namespace tessera
