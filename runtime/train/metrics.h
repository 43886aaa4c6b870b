#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <string>

#include "nlohmann/json_fwd.hpp"

namespace tessera {

// One line of metrics.jsonl. The memory figures are those of the fullest rank.
struct StepMetrics {
  int64_t step = 0;  // From 1. Step 0 has only the evaluation of the initial weights.
  double loss = 0;
  double grad_norm = 0;
  double lr = 0;
  double step_s = 0;
  double tokens_per_s = 0;
  int64_t peak_bytes = 0;
  int64_t reserved_bytes = 0;
  int64_t max_rss_bytes = 0;
  bool skipped = false;
  // The model's metrics. One with the name of a field above is written with "model_" before it.
  std::map<std::string, double> own;
  std::map<std::string, double> evaluation;  // Written with "eval_" before their names.
  // Every built-in metric added after 0.1.0. One whose name the model uses is left out.
  std::map<std::string, double> later;

  // With its newline. Numbers read back to the same bits; one that is not finite is null.
  std::string ToJson() const;
  // Of a line without an evaluation. A field that is missing or is no number is not finite, or 0.
  static StepMetrics FromJson(nlohmann::json fields);

  bool is_finite() const { return std::isfinite(loss + grad_norm); }
};

// The shortest text that reads back as `value`.
std::string RoundTrip(double value);

// In bytes, the size after `key` in a file of /proc; 0 if there is none.
int64_t ReadKibibytes(const char* path, const char* key);

// This process's peak resident memory.
int64_t MaxRssBytes();

}  // namespace tessera
