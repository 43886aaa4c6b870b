#include "tessera/tests/support/values.h"

#include <algorithm>
#include <cmath>
#include <exception>

#include "tessera/tensor/kernels/random.h"
#include "tessera/tensor/transfer.h"

namespace tessera::testing {

std::vector<float> RandomFloats(int64_t count, uint64_t seed) {
  std::vector<float> values(count);
  const uint64_t key = kernels::Mix(seed, "floats");
  for (int64_t i = 0; i < count; ++i) {
    values[i] = 2 * kernels::UnitInterval(kernels::Mix(key, i)) - 1;
  }
  return values;
}

std::vector<int32_t> RandomIntegers(int64_t count, int32_t limit, uint64_t seed) {
  std::vector<int32_t> values(count);
  const uint64_t key = kernels::Mix(seed, "integers");
  for (int64_t i = 0; i < count; ++i)
    values[i] = static_cast<int32_t>(kernels::Mix(key, i) % limit);
  return values;
}

Tensor RandomTensor(Device& device, const Shape& shape, uint64_t seed, DType dtype) {
  return FromFloats(device, RandomFloats(shape.elements(), seed), shape, dtype);
}

::testing::AssertionResult AllClose(std::span<const float> actual, std::span<const float> expected,
                                    double tolerance) {
  if (actual.size() != expected.size()) {
    return ::testing::AssertionFailure() << actual.size() << " values, not " << expected.size();
  }
  double largest = 0;
  for (const float value : expected) {
    if (std::isfinite(value)) largest = std::max<double>(largest, std::abs(value));
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    const bool same =
        actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]));
    if (same || std::abs(actual[i] - expected[i]) <= tolerance * largest) continue;
    return ::testing::AssertionFailure() << "element " << i << " is " << actual[i] << ", not "
                                         << expected[i] << " within " << tolerance * largest;
  }
  return ::testing::AssertionSuccess();
}

std::string ErrorOf(const std::function<void()>& body) {
  try {
    body();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "";
}

}  // namespace tessera::testing
