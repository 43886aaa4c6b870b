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

TEST(Flags, ComeBackFromARunsConfigWhateverTheirNamesAndValues) {
  struct Values {
    std::string text;
    double number = 0;
    int64_t unset = 0;
    std::vector<Flag> flags = {TextFlag("a.text", "", "", text), NumberFlag("number", "", number),
                               CountFlag("unset", "", unset, /*low=*/1)};
  };
  for (const char* text : {"a\tb\n\x7f\x01", "\"\\'''#", "\u00e9\u2028\U0001f600", "[a,b]"}) {
    for (const char* number : {"123456789012345678901", "1e300", "1e-300", "0.1"}) {
      Values first;
      ASSERT_EQ(
          ParseArguments({.flags = first.flags}, {"--a.text", text, "--number", number}).status(),
          absl::OkStatus());
      EXPECT_EQ(CheckStorable(first.flags), absl::OkStatus());
      Values second;
      std::set<std::string> given;
      ASSERT_EQ(ApplyConfig(ToToml(first.flags), "", second.flags, given), absl::OkStatus());
      EXPECT_EQ(second.text, text);
      EXPECT_EQ(second.number, std::stod(number));
    }
  }
}

TEST(Flags, AreUnchangedIfOnlyTheirEscapesDifferFromThoseOfTheFirstRelease) {
  EXPECT_TRUE(SameTomlValue(R"("a\u0009b")", TomlString("a\tb")));
  EXPECT_FALSE(SameTomlValue(R"("a\u0009b")", TomlString("a b")));
  EXPECT_FALSE(SameTomlValue("", "0"));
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
