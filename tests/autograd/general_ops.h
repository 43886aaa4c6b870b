// The fixture of the tests of the ops for any shape.
#pragma once

#include <string>
#include <vector>

#include "tessera/tessera.h"
#include "tessera/tests/support/test_device.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {

class GeneralOps : public DeviceTest {
 protected:
  using Values = std::vector<float>;
  using Given = const std::vector<Variable>&;

  Variable Of(const Shape& shape, const Values& values, DType dtype = kFloat32) {
    return ops::Cast(FromFloats(device(), values, shape), dtype);
  }
  Variable Counting(const Shape& shape, DType dtype = kFloat32) {
    return ops::Reshape(ops::Arange(device(), shape.elements(), dtype), shape);
  }
  static Values Read(const Variable& x) { return ToFloats(ops::Cast(x, kFloat32).tensor()); }
  static ::testing::AssertionResult Is(const Variable& x, const std::string& description,
                                       const Values& values) {
    if (x.tensor().Describe() != description) return ::testing::AssertionFailure() << x;
    return AllClose(Read(x), values, 1e-6);
  }
  // The step is small, because some of these ops have corners.
  absl::Status Check(const std::vector<Shape>& shapes, const Differentiable& function) {
    std::vector<Tensor> inputs;
    inputs.reserve(shapes.size());
    for (const Shape& shape : shapes)
      inputs.push_back(RandomTensor(device(), shape, inputs.size()));
    return CheckGradients(function, inputs, {.step = 1.0F / 512});
  }
  const absl::Status kRight = absl::OkStatus();
};

}  // namespace tessera::testing
