// The commands behind `Main`. Each returns its exit status, or a refusal that is the same on all
// ranks. A failure after the start ends the job from within.
#pragma once

#include <string>
#include <vector>

#include "tessera/runtime/application.h"
#include "tessera/runtime/cli/parse.h"
#include "tessera/runtime/cli/standard_files.h"

namespace tessera {

struct Invocation {
  std::shared_ptr<World> world;
  const Application& application;
  std::string name;  // "tessera train".
  std::vector<std::string> arguments;
};

absl::StatusOr<int> TrainCommand(const Invocation& invocation);
absl::StatusOr<int> EvalCommand(const Invocation& invocation);
// These run in one process.
absl::StatusOr<int> PlanCommand(const Invocation& invocation);
absl::StatusOr<int> ReportCommand(const Invocation& invocation);
absl::StatusOr<int> InspectCommand(const Invocation& invocation);
absl::StatusOr<int> ExportCommand(const Invocation& invocation);

// Parses the arguments of a command that runs in one process, and calls `body` unless they ask for
// help. A failure of the system gives status 1, and any other is a refusal.
absl::StatusOr<int> WithOperands(const Invocation& invocation, Command command,
                                 const std::function<absl::Status(const Parsed&)>& body);

// The application's task, refused if it lacks what every task needs.
absl::StatusOr<Task> OpenTask(const Application& application, Purpose purpose,
                              const std::optional<Application::Request>& request = {});

}  // namespace tessera
