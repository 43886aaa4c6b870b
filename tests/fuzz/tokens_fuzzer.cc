#include <array>

#include "tessera/runtime/data/token_data.h"
#include "tessera/tests/fuzz/input.h"

namespace {

constexpr int kLength = 24;
constexpr int kVocabulary = 50'000;

void ReadLastSample(const std::string& path) {
  const auto source = tessera::OpenTokens({path}, {kLength, kVocabulary});
  if (!source.ok()) return;
  std::array<int32_t, kLength> tokens{};
  std::array<int32_t, kLength> targets{};
  const std::array<void*, 2> outputs = {tokens.data(), targets.data()};
  if (!(*source)->Read((*source)->size() - 1, outputs).ok()) return;
  for (int i = 0; i < kLength; ++i) {
    if (tokens[i] < 0 || tokens[i] >= kVocabulary || targets[i] >= kVocabulary) std::abort();
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using tessera::testing::AsFile;
  const std::string_view input = tessera::testing::AsText(data, size);
  for (const char* name : {"input.bin", "input.npy", "input.txt"}) {
    ReadLastSample(AsFile(name, input));
  }
  for (const auto& [tokens, side_file] : {std::pair{"a.bin", "a.idx"},
                                          {"b.ds", "b.ds.index"},
                                          {"c.ds", "c.ds.metadata"},
                                          {"d.npy", "d.csv.gz"}}) {
    AsFile(side_file, input);
    ReadLastSample(AsFile(tokens, std::string(128, '\1')));
  }
  return 0;
}
