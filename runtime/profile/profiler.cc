#include "tessera/runtime/profile/profiler.h"

#include "tessera/runtime/profile/memory_json.h"
#include "tessera/runtime/train/run_folder.h"
#include "tessera/tensor/io/disk.h"

namespace tessera {

// A job's first step warms up, so it is left out unless it is the only one.
Profiler::Profiler(Trainer& trainer, int64_t steps_done, std::filesystem::path folder,
                   std::optional<MemoryProfile> plan)
    : trainer_(trainer),
      folder_(std::move(folder)),
      plan_(std::move(plan)),
      last_step_(std::min(steps_done + 1 + kSteps, trainer.recipe().schedule.steps)),
      first_step_(std::min(steps_done + 2, last_step_)) {}

void Profiler::BeforeStep(int64_t step) {
  if (step < first_step_ || step > last_step_) return;
  if (step == first_step_) {
    Device& device = trainer_.mesh().device();
    World& world = trainer_.mesh().world();
    // A GPU's stream waits for its first stamp, and that must not happen between two collectives.
    device.compute().TakeStamp();
    std::vector<std::string> communication;
    for (const Stream& stream : internal::StreamsOf(trainer_.mesh())) {
      stream.TakeStamp();
      communication.push_back(stream.name());
    }
    world.AllGather("the start of the profile", "");  // Hosts have different clocks.
    origin_ = Now();
    memory_ = std::make_shared<MemoryRecorder>(device);
    timeline_ = std::make_shared<Timeline>(device, communication);
    device.observers().push_back(memory_);
    if (world.rank() < kMostRanks) device.observers().push_back(timeline_);
    trainer_.on_phase = [this](const char* phase) { memory_->EnterPhase(phase); };
  }
  memory_->BeginStep();
  timeline_->set_step(step);
}

void Profiler::Detach() {
  std::erase_if(trainer_.mesh().device().observers(), [this](const auto& observer) {
    return observer == memory_ || observer == timeline_;
  });
  trainer_.on_phase = [](const char*) {};
}

void Profiler::Finish() {
  if (memory_ == nullptr) return;
  Detach();
  if (const absl::Status status = WriteFiles(); !status.ok()) {
    PrintWarning(absl::StrCat(status.message(), "; training goes on without a profile"));
  }
}

absl::Status Profiler::WriteFiles() {
  World& world = trainer_.mesh().world();
  const bool cut_short = timeline_->is_full();
  const MemoryProfile measured = std::exchange(memory_, nullptr)->Profile();
  const Timeline::Trace own = std::exchange(timeline_, nullptr)->Render(world.rank(), origin_);
  const auto events = world.Gather("the trace", world.rank() < kMostRanks ? own.events : "");
  const auto shares = world.Gather("the trace", absl::StrCat(own.exposed_communication));
  if (world.rank() != 0) return absl::OkStatus();

  std::vector<double> exposed;
  std::string all_events;
  for (int rank = 0; rank < std::min(world.size(), kMostRanks); ++rank) {
    exposed.push_back(std::stod(shares[rank]));
    all_events += events[rank];
  }
  const nlohmann::json summary = {
      {"version", 1}, {"exposed_communication", exposed}, {"cut_short", cut_short}};
  TESSERA_RETURN_IF_ERROR(
      Disk::Real().Replace(folder_ / RunFolder::kTrace,
                           absl::StrCat("{\"otherData\": ", DumpJson(summary),
                                        ",\n\"traceEvents\": [", all_events.substr(1), "]}\n")));
  nlohmann::json memory = {{"version", 1}, {"measured", ToJson(measured)}};
  if (plan_) memory["plan"] = ToJson(*plan_);
  TESSERA_RETURN_IF_ERROR(
      Disk::Real().Replace(folder_ / RunFolder::kMemory, DumpJson(memory) + "\n"));
  exposed_communication_ = std::ranges::max(exposed);
  return absl::OkStatus();
}

}  // namespace tessera
