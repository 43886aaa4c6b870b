#include "tessera/tests/tensor/kernels/bench.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "tessera/tensor/transfer.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

constexpr int64_t kGuardBytes = kAlignment;

// Signalling NaNs in both dtypes, so that no arithmetic gives them back, and unlike those of the
// tensors placed just before and after, so that no copy does.
std::vector<uint8_t> GuardPattern(int64_t bytes, int tensor) {
  std::vector<uint8_t> pattern(bytes, 0xff);
  for (int64_t i = 0; i < bytes; i += 2) pattern[i] = static_cast<uint8_t>(0x81 + tensor % 63);
  return pattern;
}

Tensor WholeStorage(const Tensor& tensor) {
  return {tensor.storage(), 0, {tensor.storage()->bytes()}, kUInt8};
}

template <typename T>
void EncodeAs(const Values& values, uint8_t* bytes) {
  for (const double value : values) {
    const T element(static_cast<std::conditional_t<std::is_integral_v<T>, T, float>>(value));
    bytes = std::copy_n(reinterpret_cast<const uint8_t*>(&element), sizeof element, bytes);
  }
}

void Encode(const Values& values, DType dtype, uint8_t* bytes) {
  switch (dtype) {
    case kFloat32: return EncodeAs<float>(values, bytes);
    case kBFloat16: return EncodeAs<BFloat16>(values, bytes);
    case kInt32: return EncodeAs<int32_t>(values, bytes);
    case kInt64: return EncodeAs<int64_t>(values, bytes);
    case kUInt8: return EncodeAs<uint8_t>(values, bytes);
  }
}

// `roundings` is how many of the two sides were rounded to the result's dtype.
::testing::AssertionResult Agree(const Bench::Result& result, const Values& expected,
                                 Tolerance tolerance, int roundings) {
  if (result.values.size() != expected.size()) {
    return ::testing::AssertionFailure() << result.name << " has " << result.values.size()
                                         << " elements, not " << expected.size();
  }
  double scale = tolerance.scale;
  for (const double value : expected) {
    if (std::isfinite(value)) scale = std::max(scale, std::abs(value));
  }
  const double rounding = result.dtype == kBFloat16 && tolerance.share > 0 ? roundings * 0x1p-8 : 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double actual = result.values[i];
    if (actual == expected[i] || (std::isnan(actual) && std::isnan(expected[i]))) continue;
    const double bound = tolerance.share * scale + rounding * std::abs(expected[i]);
    if (std::isfinite(expected[i]) && std::abs(actual - expected[i]) <= bound) continue;
    return ::testing::AssertionFailure() << result.name << "[" << i << "] is " << actual << ", not "
                                         << expected[i] << " within " << bound;
  }
  return ::testing::AssertionSuccess();
}

}  // namespace

double Rounded(double value, DType dtype) {
  const auto single = static_cast<float>(value);
  return dtype == kBFloat16 ? static_cast<float>(BFloat16(single)) : single;
}

Array RandomArray(const Shape& shape, DType dtype, uint64_t seed, double magnitude) {
  const std::vector<float> floats = RandomFloats(shape.elements(), seed);
  return {shape, dtype, Tabulate(shape.elements(), [&](int64_t i) {
            return Rounded(floats[i] * magnitude, dtype);
          })};
}

Array IntegerArray(const Values& values, DType dtype) {
  return {{std::ssize(values)}, dtype, values};
}

Values Tabulate(int64_t count, const std::function<double(int64_t)>& value) {
  Values values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = value(i);
  return values;
}

Values ValuesOf(const Tensor& tensor) {
  const auto widen = [](const auto& values) { return Values(values.begin(), values.end()); };
  if (IsFloating(tensor.dtype())) return widen(ToFloats(tensor));
  if (tensor.dtype() != kUInt8) return widen(ToIntegers(tensor));
  std::vector<uint8_t> bytes(tensor.elements());
  DownloadBytes(tensor, bytes.data());
  return widen(bytes);
}

Tensor Bench::Put(const Array& array) { return Place(array.shape, array.dtype, array.values); }

Tensor Bench::Blank(const Shape& shape, DType dtype) { return Place(shape, dtype, {}); }

Tensor Bench::Place(const Shape& shape, DType dtype, const Values& values) {
  const int64_t offset = kGuardBytes + (is_unaligned_(tensors()) ? SizeOf(dtype) : 0);
  const int64_t bytes = offset + shape.elements() * SizeOf(dtype) + kGuardBytes;
  std::vector<uint8_t> contents = GuardPattern(bytes, tensors());
  Encode(values, dtype, contents.data() + offset);
  const Tensor whole = Tensor::Empty(device_, {bytes}, kUInt8);
  UploadBytes(contents.data(), whole);
  return tensors_.emplace_back(whole.storage(), offset, shape, dtype);
}

void Bench::Expect(const std::string& name, const Tensor& tensor, const Values& expected,
                   Tolerance tolerance) {
  results_.push_back({name, tensor.dtype(), ValuesOf(tensor), tolerance});
  EXPECT_TRUE(Agree(results_.back(), expected, tolerance, 1));
}

void Bench::CheckGuards() const {
  for (int i = 0; i < tensors(); ++i) {
    const Tensor& tensor = tensors_[i];
    const Tensor whole = WholeStorage(tensor);
    std::vector<uint8_t> contents(whole.bytes());
    DownloadBytes(whole, contents.data());
    const std::vector<uint8_t> pattern = GuardPattern(whole.bytes(), i);
    const int64_t end = tensor.byte_offset() + tensor.bytes();
    EXPECT_EQ(std::memcmp(contents.data(), pattern.data(), tensor.byte_offset()), 0)
        << "written before tensor " << i << ", " << tensor.Describe();
    EXPECT_EQ(std::memcmp(&contents[end], &pattern[end], kGuardBytes), 0)
        << "written after tensor " << i << ", " << tensor.Describe();
  }
}

int64_t Bench::elements() const {
  int64_t count = 0;
  for (const Tensor& tensor : tensors_) count += tensor.elements();
  return count;
}

void KernelTest::Verify(const std::function<void(Bench&)>& trial) {
  const auto run = [&](Device& on, const std::string& how, std::function<bool(int)> is_unaligned) {
    SCOPED_TRACE(absl::StrCat("on ", on.Describe(), ", ", how));
    Bench bench(on, std::move(is_unaligned));
    trial(bench);
    bench.CheckGuards();
    return bench;
  };
  const auto compare = [](const Bench& bench, const Bench& other, const char* why, bool exactly) {
    for (size_t i = 0; i < bench.results().size(); ++i) {
      const Bench::Result& result = bench.results()[i];
      EXPECT_TRUE(Agree(result, other.results()[i].values, exactly ? kExact : result.tolerance, 2))
          << why;
    }
  };
  const auto none = [](int) { return false; };

  const Bench aligned = run(device(), "aligned", none);
  compare(run(device(), "again", none), aligned, "as the first time", /*exactly=*/true);
  const Bench unaligned = run(device(), "unaligned", [](int) { return true; });
  if (device().kind() == DeviceKind::kCpu) return;

  if (cpu_ == nullptr) cpu_ = Device::Cpu();
  const Bench on_cpu = run(*cpu_, "aligned", none);
  compare(aligned, on_cpu, "as on the CPU", /*exactly=*/false);
  compare(unaligned, on_cpu, "as on the CPU, when unaligned", /*exactly=*/false);
  if (aligned.elements() > 8192 || aligned.tensors() > 16) return;
  for (int odd = 0; odd < aligned.tensors(); ++odd) {
    run(device(), absl::StrCat("with tensor ", odd, " unaligned"), [=](int i) { return i == odd; });
  }
}

}  // namespace tessera::testing
