// The flags that users' own programs declare.
#include "tessera/runtime/flag.h"

#include <fstream>

#include "gmock/gmock.h"
#include "tessera/runtime/cli/config_file.h"
#include "tessera/runtime/cli/parse.h"
#include "tessera/runtime/cli/train_flags.h"
#include "tessera/tests/runtime/scratch.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAre;

struct OwnFlags {
  int64_t experts = 2;
  std::vector<std::string> files = {"/default.bin"};
  Command command{.flags = {CountFlag("n_experts", "", experts), FilesFlag("data", "", files)}};
};

TEST(Flags, ReplaceTheirDefaultsAndComeBackFromARunsConfig) {
  OwnFlags first;
  ASSERT_EQ(ParseArguments(first.command, {"--n_experts", "5", "--data", "/a", "/b"}).status(),
            absl::OkStatus());
  const Scratch scratch(World::Alone());
  std::ofstream(scratch / "config.toml") << ToToml(first.command.flags);

  OwnFlags second;
  ASSERT_EQ(ParseArguments(second.command, {"--config", scratch / "config.toml"}).status(),
            absl::OkStatus());
  EXPECT_EQ(second.experts, 5);
  EXPECT_THAT(second.files, ElementsAre("/a", "/b"));
}

TEST(Flags, OfAProgramWinOverThoseThatTesseraHasGainedSince) {
  std::string own;
  TrainFlags flags;
  const Command command{.flags = flags.After({TextFlag("nondeterministic", "", "", own)}).value()};
  ASSERT_EQ(ParseArguments(command, {"--nondeterministic", "true"}).status(), absl::OkStatus());
  EXPECT_EQ(own, "true");
  EXPECT_FALSE(flags.nondeterministic);
}

}  // namespace
}  // namespace tessera::testing
