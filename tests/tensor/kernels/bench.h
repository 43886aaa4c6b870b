// How a kernel is tested. A test works out what it expects in plain doubles, and hands `Verify` a
// function that sets the operands on a bench, launches the kernel and names its results.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tessera/tensor/launch.h"
#include "tessera/tests/support/test_device.h"

namespace tessera::testing {

using Values = std::vector<double>;

// The contents of a tensor, on the host.
struct Array {
  Shape shape;
  DType dtype = kFloat32;
  Values values;

  double operator[](int64_t i) const { return values[i]; }
};

// `value` as a floating `dtype` holds it.
double Rounded(double value, DType dtype);
// Uniform in [-magnitude, magnitude), and exact in `dtype`.
Array RandomArray(const Shape& shape, DType dtype, uint64_t seed, double magnitude = 1);
Array IntegerArray(const Values& values, DType dtype = kInt32);
// `value(i)` for each i in [0, count).
Values Tabulate(int64_t count, const std::function<double(int64_t)>& value);
Values ValuesOf(const Tensor& tensor);

// How far a result may be from the exact value, apart from its own rounding to bf16: this fraction
// of the largest expected magnitude, or of `scale` if that is greater, as it is where terms cancel.
struct Tolerance {
  double share = 0;
  double scale = 0;
};
inline constexpr Tolerance kExact{};
inline constexpr Tolerance kFewOperations{.share = 1e-6};
inline constexpr Tolerance kLongSum{.share = 5e-6};

// One run's tensors. Each is surrounded by guards that read as NaN.
class Bench {
 public:
  struct Result {
    std::string name;
    DType dtype;
    Values values;
    Tolerance tolerance;
  };

  // `is_unaligned(i)` says whether to put the i-th tensor one element past a 256-byte boundary.
  Bench(Device& device, std::function<bool(int)> is_unaligned)
      : device_(device), is_unaligned_(std::move(is_unaligned)) {}

  Device& device() const { return device_; }

  Tensor Put(const Array& array);
  Tensor PutIf(bool wanted, const Array& array) { return wanted ? Put(array) : Tensor(); }
  // For an output. A floating one is all NaN.
  Tensor Blank(const Shape& shape, DType dtype);
  // Holds `old` if it is to be added to, and is blank otherwise.
  Destination Target(const Array& old, bool accumulate) {
    return {accumulate ? Put(old) : Blank(old.shape, old.dtype), accumulate};
  }

  void Expect(const std::string& name, const Tensor& tensor, const Values& expected,
              Tolerance tolerance);

  void CheckGuards() const;
  const std::vector<Result>& results() const { return results_; }
  int tensors() const { return static_cast<int>(tensors_.size()); }
  int64_t elements() const;

 private:
  Tensor Place(const Shape& shape, DType dtype, const Values& values);

  Device& device_;
  std::function<bool(int)> is_unaligned_;
  std::vector<Tensor> tensors_;
  std::vector<Result> results_;
};

class KernelTest : public DeviceTest {
 protected:
  // Runs `trial` with aligned tensors, again to check bitwise reproducibility, and with unaligned
  // ones. On CUDA each run is also compared with the CPU's, and a small trial has each tensor
  // unaligned in turn.
  void Verify(const std::function<void(Bench&)>& trial);

 private:
  std::shared_ptr<Device> cpu_;
};

// Runs in fp32 and in bf16.
class FloatKernelTest : public KernelTest, public ::testing::WithParamInterface<DType> {
 protected:
  static DType dtype() { return GetParam(); }
};

}  // namespace tessera::testing

#define TESSERA_IN_BOTH_DTYPES(Suite)                                       \
  using Suite = FloatKernelTest;                                            \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::Values(kFloat32, kBFloat16), \
                           [](const auto& test) { return NameOf(test.param); })
