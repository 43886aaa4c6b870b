#include "tessera/tensor/tensor.h"

#include <cmath>
#include <sstream>

#include "gmock/gmock.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/launch.h"
#include "tessera/tensor/transfer.h"
#include "tessera/tests/support/test_device.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using TensorTest = DeviceTest;

TEST(BFloat16Test, RoundsToNearestEvenAndKeepsNan) {
  const auto rounded = [](float value) { return static_cast<float>(BFloat16(value)); };
  EXPECT_EQ(rounded(1 + 0x1p-8F), 1);
  EXPECT_EQ(rounded(1 + 3 * 0x1p-8F), 1 + 0x1p-6F);
  EXPECT_EQ(rounded(1 + 0x1p-8F + 0x1p-20F), 1 + 0x1p-7F);
  EXPECT_TRUE(std::isnan(rounded(FloatFromBits(0x7f800001))));
}

TEST(ShapeTest, RefusesWhatCannotBeATensor) {
  EXPECT_THAT(ErrorOf([] { Shape({2, -1}); }), HasSubstr("negative extent"));
  EXPECT_THAT(ErrorOf([] { Shape({kGiB, kGiB, kGiB}); }), HasSubstr("too many elements"));
  EXPECT_THAT(ErrorOf([] { Shape({2})[1]; }), HasSubstr("has no dimension 1"));
}

TEST(ShapeTest, Prints) {
  std::ostringstream out;
  out << Shape{2, 3} << Shape{};
  EXPECT_EQ(out.str(), "[2, 3][]");
  EXPECT_EQ(ErrorOf([] { TESSERA_CHECK(false, 1, " of ", Shape({2, 3})); }), "1 of [2, 3]");
#if !defined(ABSL_LTS_RELEASE_VERSION) || ABSL_LTS_RELEASE_VERSION >= 20230125
  EXPECT_EQ(absl::StrCat(Shape{2, 3}), "[2, 3]");
#endif
}

TEST_F(TensorTest, ViewsShareMemory) {
  const Tensor matrix = Tensor::Full(device(), {3, 2}, kBFloat16, 1);
  Launch(kernels::Fill{.out = matrix.Narrow(1, 1), .value = 5});
  EXPECT_THAT(ToFloats(matrix.Flatten()), ElementsAre(1, 1, 5, 5, 1, 1));
  EXPECT_THAT(ErrorOf([&] { matrix.Narrow(2, 2); }), HasSubstr("bf16[3, 2]"));
  EXPECT_THAT(ErrorOf([&] { matrix.Reshape({4}); }), HasSubstr("cannot reshape"));
}

TEST_F(TensorTest, AViewSurvivesReleaseOfItsStorage) {
  const Tensor whole = Tensor::Empty(device(), {4}, kFloat32, {.owner = MakeName("wte")});
  const Tensor view = whole.Narrow(2, 2);
  whole.storage()->Release();
  EXPECT_EQ(device().memory().live_bytes, 0);
  EXPECT_THAT(ErrorOf([&] { ToFloats(view); }), HasSubstr("released memory: activations of wte"));
  whole.storage()->Allocate();
  Launch(kernels::Fill{.out = whole, .value = 7});
  EXPECT_THAT(ToFloats(view), Each(7));
}

TEST_F(TensorTest, AKernelRefusesTensorsOfAnotherDeviceAndTellsTheTwoApart) {
  const std::shared_ptr<Device> twin = internal::CreateDevice(NewTestBackend());
  EXPECT_NE(twin->label(), device().label());
  EXPECT_THAT(device().label(), HasSubstr(device().Describe()));
  EXPECT_EQ(device().host().label(), "the host of " + device().label());
  for (Device* other : {twin.get(), &device().host(), &twin->host()}) {
    const Tensor foreign = Tensor::Empty(*other, {4}, kFloat32, {.owner = MakeName("wte")});
    EXPECT_EQ(ErrorOf([&] { Launch(device().compute(), kernels::Fill{.out = foreign}); }),
              absl::StrCat("Fill runs on ", device().label(),
                           ", but was given a tensor on another device: ", other->label(),
                           ". The tensor is in activations of wte"));
  }
}

TEST(TensorLifetimeTest, ATensorKeepsItsDeviceAlive) {
  const Tensor tensor = Tensor::Full(*internal::CreateDevice(NewTestBackend()), {2}, kFloat32, 4);
  EXPECT_THAT(ToFloats(tensor), Each(4));
}

}  // namespace
}  // namespace tessera::testing
