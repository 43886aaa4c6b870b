#include "tessera/runtime/profile/memory_recorder.h"

#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tessera/tensor/storage.h"

namespace tessera {
namespace {

constexpr size_t kMostSamples = 2000;
constexpr size_t kMostPhases = 200;

int64_t TotalOf(const MemoryProfile::Sample& sample) {
  return std::reduce(sample.bytes.begin(), sample.bytes.end());
}

}  // namespace

MemoryRecorder::MemoryRecorder(Device& device)
    : device_(device),
      profile_{.peak_place = "set-up"},
      peak_bytes_(device.memory().live_bytes),
      allocations_at_peak_(device.memory().allocations) {}

void MemoryRecorder::BeginStep() {
  profile_.samples.clear();
  profile_.phases.clear();
  in_step_ = true;
  operations_ = 0;
  operations_per_sample_ = 1;
}

void MemoryRecorder::EnterPhase(const char* phase) {
  phase_ = phase;
  if (!in_step_) return;
  if (profile_.phases.size() == kMostPhases) profile_.phases.pop_back();
  profile_.phases.push_back({operations_, phase});
}

void MemoryRecorder::OnQueued(const Stream& /*stream*/, const char* /*name*/) {
  if (!in_step_) return;
  if (profile_.samples.size() == kMostSamples) {
    operations_per_sample_ *= 2;
    for (const auto& sample : std::exchange(profile_.samples, {})) AddSample(sample);
  }
  AddSample({operations_++, device_.memory().live_by_category});
}

void MemoryRecorder::AddSample(const MemoryProfile::Sample& sample) {
  auto& samples = profile_.samples;
  if (samples.empty() || samples.back().operation / operations_per_sample_ !=
                             sample.operation / operations_per_sample_) {
    samples.push_back(sample);
  } else if (TotalOf(sample) > TotalOf(samples.back())) {
    samples.back() = sample;
  }
}

void MemoryRecorder::OnAllocate(const Storage& /*storage*/) {
  const MemoryStats& memory = device_.memory();
  if (memory.live_bytes <= peak_bytes_) return;
  peak_bytes_ = memory.live_bytes;
  allocations_at_peak_ = memory.allocations;
  profile_.peak.blocks.clear();
  const Name& scope = NameScope::Current();
  profile_.peak_place = scope ? absl::StrCat(phase_, ", in ", *scope) : phase_;
}

void MemoryRecorder::OnFree(const Storage& storage) {
  const internal::AllocatorBlock& block = internal::BlockOf(storage);
  if (&storage.device() != &device_ || block.number >= allocations_at_peak_) return;
  profile_.peak.blocks.push_back({block.bytes, storage.tag(), block.number});
}

MemoryProfile MemoryRecorder::Profile() const {
  MemoryProfile profile = profile_;
  for (const LiveBlock& block : device_.Snapshot().blocks) {
    if (block.number < allocations_at_peak_) profile.peak.blocks.push_back(block);
  }
  return profile;
}

}  // namespace tessera
