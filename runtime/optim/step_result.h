#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>

#include "tessera/tensor/tensor.h"

namespace tessera {

// Numbers that ride on a step's all-reduce and come back as their maximum over all ranks: the
// fullest rank's memory, say, or whether any rank wants to stop.
using Gauges = std::array<int64_t, 4>;

// The same on all ranks.
struct StepReport {
  double loss = 0;           // The mean over all ranks and micro-batches.
  double weight = 0;         // By which it was divided.
  double gradient_norm = 0;  // Before clipping.
  // False if the weight was zero, or the loss or the norm not finite. Nothing has changed then.
  bool applied = false;
  Gauges gauges{};
};

// A step that the device may still be working on. Ignoring it costs nothing.
class StepResult {
 public:
  // Blocks until the step has ended. To keep the device busy, queue the next step first.
  const StepReport& Wait() const;

 private:
  friend class StepMailbox;

  struct State {
    Tensor words;  // In pinned memory.
    Event written;
    std::optional<StepReport> report;
  };

  std::shared_ptr<State> state_;
};

// Carries each step's report from the device to the host, through two pinned buffers in turn.
class StepMailbox {
 public:
  StepMailbox(Device& device, int ranks);
  ~StepMailbox();
  StepMailbox(const StepMailbox&) = delete;
  StepMailbox& operator=(const StepMailbox&) = delete;

  // `decision` is a `StepDecision`, and `gauges` has those of all ranks.
  StepResult Post(const Tensor& decision, const Tensor& gauges);

 private:
  struct Box {
    Tensor words;
    std::weak_ptr<StepResult::State> reader;
  };

  Stream& compute_;
  std::array<Box, 2> boxes_;
  size_t posted_ = 0;
};

}  // namespace tessera
