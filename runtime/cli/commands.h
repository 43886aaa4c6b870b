// The commands behind `Main`. Each returns its exit status, or a refusal that is the same on all
// ranks. A failure after the start ends the job from within.
#pragma once

#include <string>
#include <vector>

#include "tessera/runtime/application.h"
#include "tessera/runtime/cli/standard_files.h"

namespace tessera {

struct Invocation {
  std::shared_ptr<World> world;
  const Application& application;
  std::string name;  // "tessera train".
  std::vector<std::string> arguments;
};

absl::StatusOr<int> TrainCommand(const Invocation& invocation);
// These run in one process.
absl::StatusOr<int> PlanCommand(const Invocation& invocation);
absl::StatusOr<int> ReportCommand(const Invocation& invocation);
absl::StatusOr<int> InspectCommand(const Invocation& invocation);
absl::StatusOr<int> ExportCommand(const Invocation& invocation);

// The application's task, refused if it lacks what every task needs.
absl::StatusOr<Task> OpenTask(const Application& application, Purpose purpose);

}  // namespace tessera
