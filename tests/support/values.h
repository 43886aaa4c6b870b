// Making and comparing the numbers in tests.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tessera/tensor/tensor.h"

namespace tessera::testing {

// Uniform in [-1, 1), and the same for a seed on every platform.
std::vector<float> RandomFloats(int64_t count, uint64_t seed);
// Uniform in [0, limit).
std::vector<int32_t> RandomIntegers(int64_t count, int32_t limit, uint64_t seed);
Tensor RandomTensor(Device& device, const Shape& shape, uint64_t seed, DType dtype = kFloat32);

// Whether no element is further from its expected value than `tolerance` times the largest expected
// magnitude. NaN matches only NaN.
::testing::AssertionResult AllClose(std::span<const float> actual, std::span<const float> expected,
                                    double tolerance);

// What `body` throws, or "" if it returns.
std::string ErrorOf(const std::function<void()>& body);

}  // namespace tessera::testing
