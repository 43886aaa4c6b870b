#include <array>

#include "tessera/runtime/data/token_data.h"
#include "tessera/tests/fuzz/input.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tessera;
  constexpr int kLength = 24;
  constexpr int kVocabulary = 50'000;
  for (const char* name : {"input.bin", "input.npy", "input.txt"}) {
    const auto source =
        OpenTokens({testing::AsFile(name, testing::AsText(data, size))}, {kLength, kVocabulary});
    if (!source.ok()) continue;
    std::array<int32_t, kLength> tokens{};
    std::array<int32_t, kLength> targets{};
    const std::array<void*, 2> outputs = {tokens.data(), targets.data()};
    if (!(*source)->Read((*source)->size() - 1, outputs).ok()) continue;
    for (int i = 0; i < kLength; ++i) {
      if (tokens[i] < 0 || tokens[i] >= kVocabulary || targets[i] >= kVocabulary) std::abort();
    }
  }
  return 0;
}
