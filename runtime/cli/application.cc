#include <cstdio>
#include <string>
#include <vector>

#include "tessera/collectives/world.h"
#include "tessera/tools/cli/train_command.h"

namespace tessera {
namespace {

constexpr const char* kUsage = R"(Usage: [mpirun -n RANKS] tessera COMMAND [FLAGS]

Commands:
  train      Trains a language model, sharded over the ranks

"tessera COMMAND --help" lists a command's flags, and "tessera --version" gives the version.
)";

absl::Status Dispatch(const std::shared_ptr<World>& world,
                      const std::vector<std::string>& arguments) {
  if (arguments.empty()) return Refusal("no command; try tessera train --help");
  const std::string& command = arguments.front();
  if (command == "train") return Train(world, {arguments.begin() + 1, arguments.end()});
  const bool asks_help = command == "--help" || command == "-h" || command == "help";
  if (!asks_help && command != "--version") {
    return Refusal("unknown command \"", command, "\"; see tessera --help");
  }
  if (world->rank() == 0) std::fputs(asks_help ? kUsage : "tessera " TESSERA_VERSION "\n", stdout);
  return absl::OkStatus();
}

}  // namespace
}  // namespace tessera

int main(int argc, char** argv) {
  const auto world = tessera::World::Join();
  const absl::Status status =
      world.ok()
          ? (*world)->Guard([&] { return tessera::Dispatch(*world, {argv + 1, argv + argc}); })
          : world.status();
  if (status.ok()) return 0;
  if (!world.ok() || (*world)->rank() == 0) tessera::PrintError(std::string(status.message()));
  return tessera::kExitRefused;
}
