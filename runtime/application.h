// The whole `tessera` command line, for any model and data:
//
//   int main(int argc, char** argv) {
//     return tessera::Main(argc, argv, {.open = [](tessera::Purpose) {
//       return tessera::Task{.model = [](auto&) { return std::make_unique<MyModel>(); },
//                            .data = std::make_shared<MyData>()};
//     }});
//   }
#pragma once

#include "absl/status/statusor.h"
#include "tessera/runtime/flag.h"
#include "tessera/runtime/task.h"

namespace tessera {

enum class Purpose : uint8_t {
  kTrain,
  kPlan,  // No sample and no weight will be read, so their files need not be there.
};

struct Application {
  std::vector<Flag> flags;  // Beside those of `train` and `plan`.
  // Called once on every rank, when the flags have their values. A failure refuses the job.
  std::function<absl::StatusOr<Task>(Purpose)> open;

  // What `eval` and `export` need of a task, which is less than a run does.
  struct Request {
    // If not empty, the model is this folder's and not the flags'. It is a model's own folder, or a
    // checkpoint, which holds the task's `files`.
    std::string folder;
    bool reads_weights = true;  // If not, a checkpoint supplies them.
    bool reads_data = true;     // If not, the task need not have it, and likewise for the next.
    bool reads_eval_data = true;
  };
  // Optional. Without it those commands call `open`, with the flags that the checkpoint records.
  std::function<absl::StatusOr<Task>(const Request&)> reopen;
};

// Joins the world, runs the command, and returns the exit status.
int Main(int argc, char** argv, const Application& application);

}  // namespace tessera
