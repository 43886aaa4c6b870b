#pragma once

#include <cstdint>
#include <string>

#include "tessera/runtime/train/metrics.h"

namespace tessera {

// Turns the steps of a run into text for a person: a bar that is redrawn in place on a terminal,
// and a line every few seconds in a log. Evaluations and skipped steps get a line of their own in
// both.
class ProgressView {
 public:
  explicit ProgressView(int64_t steps) : steps_(steps) {}

  // What to write now, which is often nothing. `columns` is the terminal's width, or 0 for a log.
  std::string Update(const StepMetrics& metrics, int columns);

 private:
  std::string EvaluationLines(const StepMetrics& metrics) const;
  std::string Figures(const StepMetrics& metrics) const;
  std::string Bar(const StepMetrics& metrics, int columns) const;

  int64_t steps_;
  int64_t updates_ = 0;
  double elapsed_seconds_ = 0;
  double shown_at_seconds_ = 0;
  double step_seconds_ = 0;  // A moving average.
  bool bar_is_showing_ = false;
};

// "853K", "1.5B".
std::string FormatCount(double count);
// "42s", "3m05s", "2h10m".
std::string FormatDuration(double seconds);

}  // namespace tessera
