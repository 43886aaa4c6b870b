#include "tessera/tensor/io/safetensors.h"
#include "tessera/tests/fuzz/input.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tessera;
  const auto tensors = OpenSafetensors(testing::AsFile("input", testing::AsText(data, size)));
  if (!tensors.ok()) return 0;
  for (const auto& [name, tensor] : *tensors) {
    if (!tensor.is_floating()) continue;
    uint64_t elements = 1;
    for (const int64_t extent : tensor.extents) elements *= extent;
    // Whatever has been accepted can be read whole.
    std::vector<float> values(elements);
    if (!tensor.Read(0, values).ok()) std::abort();
  }
  return 0;
}
