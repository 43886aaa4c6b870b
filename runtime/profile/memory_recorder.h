#pragma once

#include <array>
#include <string>
#include <vector>

#include "tessera/tensor/device.h"

namespace tessera {

// The allocator's live bytes through one step, in program order, and what it held at its peak.
struct MemoryProfile {
  struct Sample {
    int64_t operation = 0;  // Within the step.
    std::array<int64_t, kMemoryCategories> bytes{};
  };
  struct Phase {
    int64_t operation = 0;
    std::string name;
  };

  std::vector<Sample> samples;  // A long step's are thinned, keeping the highest.
  std::vector<Phase> phases;
  MemorySnapshot peak;
  std::string peak_place;  // "backward, in model.layers.3.mlp".
};

// Makes the profile of a device whose observer it is. Its size does not grow with the run.
class MemoryRecorder : public Observer {
 public:
  explicit MemoryRecorder(Device& device);

  // Only the last step's samples are kept. The peak is that of the recorder's whole life.
  void BeginStep();
  void EndStep() { in_step_ = false; }
  void EnterPhase(const char* phase);
  MemoryProfile Profile() const;

  void OnQueued(const Stream& stream, const char* name) override;
  void OnAllocate(const Storage& storage) override;
  void OnFree(const Storage& storage) override;

 private:
  void AddSample(const MemoryProfile::Sample& sample);

  Device& device_;
  MemoryProfile profile_;  // Its peak has only the blocks that have been freed since.
  const char* phase_ = "set-up";
  bool in_step_ = false;
  int64_t operations_ = 0;
  int64_t operations_per_sample_ = 1;
  int64_t peak_bytes_;
  int64_t allocations_at_peak_;
};

}  // namespace tessera
