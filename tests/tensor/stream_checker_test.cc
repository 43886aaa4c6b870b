#include "tessera/tensor/stream_checker.h"

#include "gmock/gmock.h"
#include "tessera/tensor/in_flight.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/launch.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

// Declares accesses and touches nothing, so that these tests declare races without running any.
struct Pretend {
  In read;
  Out write;
  static constexpr const char* kName = "Pretend";
  TESSERA_OPERANDS(read, write)
  static void RunOnCpu(const KernelContext& /*context*/) {}
};

class StreamCheckerTest : public ::testing::Test {
 protected:
  Tensor NewBuffer(const char* owner) {
    return Tensor::Empty(*device_, {64}, kFloat32, {.owner = MakeName(owner)});
  }
  static std::string Read(Stream& stream, const Tensor& tensor) {
    return ErrorOf([&] { Launch(stream, Pretend{.read = tensor}); });
  }
  static std::string Write(Stream& stream, const Tensor& tensor) {
    return ErrorOf([&] { Launch(stream, Pretend{.write = tensor}); });
  }

  std::shared_ptr<Device> device_ = Device::Cpu(1, {.observer = std::make_shared<StreamChecker>()});
  Stream& compute_ = device_->compute();
  Stream side_{*device_, "side", StreamRole::kCommunication};
  Tensor buffer_ = NewBuffer("layers.0");
};

TEST_F(StreamCheckerTest, NamesBothOperationsBothStreamsAndTheOwner) {
  Launch(kernels::Fill{.out = buffer_});
  EXPECT_THAT(Read(side_, buffer_),
              AllOf(HasSubstr("Fill, on stream compute, writes activations of layers.0"),
                    HasSubstr("Pretend, on stream side, reads")));
}

TEST_F(StreamCheckerTest, FindsARaceThatTimingHid) {
  Write(compute_, buffer_);
  for (const Event written = compute_.Record(); !written.Done();) {
  }
  EXPECT_THAT(Write(side_, buffer_), HasSubstr("stream race"));
}

TEST_F(StreamCheckerTest, ReadsMayOverlapButALaterWriteMustWaitForAll) {
  EXPECT_EQ(Read(side_, buffer_), "");
  EXPECT_EQ(Read(compute_, buffer_), "");
  EXPECT_THAT(Write(compute_, buffer_), HasSubstr("on stream side, reads"));
}

TEST_F(StreamCheckerTest, AnEventOrdersOnlyWhatCameBeforeIt) {
  Write(compute_, buffer_.Narrow(0, 32));
  const Event first_half = compute_.Record();
  Write(compute_, buffer_.Narrow(32, 32));
  side_.Wait(first_half, "test");
  EXPECT_EQ(Read(side_, buffer_.Narrow(0, 32)), "");
  EXPECT_THAT(Read(side_, buffer_.Narrow(31, 2)), HasSubstr("stream race"));
}

TEST_F(StreamCheckerTest, OrderIsTransitiveAlsoThroughTheHost) {
  Stream third(*device_, "third", StreamRole::kCommunication);
  Write(side_, buffer_);
  third.Wait(side_.Record(), "test");
  third.Synchronize("test");
  EXPECT_EQ(Write(compute_, buffer_), "");
}

TEST_F(StreamCheckerTest, FreeingWhatAnotherStreamUsesIsARace) {
  Read(side_, NewBuffer("gradient"));
  EXPECT_THAT(Read(compute_, buffer_),
              HasSubstr("returns to the allocator activations of gradient"));
}

TEST_F(StreamCheckerTest, FreeingAfterInFlightIsRetiredIsNoRace) {
  InFlight loan{.storages = {buffer_.storage()}};
  Read(side_, std::exchange(buffer_, {}));
  loan.event = side_.Record();
  loan.Retire(compute_, "test");
  EXPECT_EQ(Write(compute_, NewBuffer("next")), "");
}

TEST_F(StreamCheckerTest, TracksMemoryAcrossFreeAndReuse) {
  Write(compute_, NewBuffer("first life"));
  EXPECT_THAT(Write(side_, NewBuffer("second life")),
              AllOf(HasSubstr("first life"), HasSubstr("second life")));
}

TEST_F(StreamCheckerTest, CoversAccessFromTheHost) {
  Write(compute_, buffer_);
  EXPECT_THAT(ErrorOf([&] { AccessOnHost<In>("Peek", buffer_); }),
              HasSubstr("Peek, on the training thread, reads"));
  compute_.Synchronize("test");
  EXPECT_NO_THROW(AccessOnHost<Out>("Poke", buffer_));
  EXPECT_EQ(Read(side_, buffer_), "");
}

}  // namespace
}  // namespace tessera::testing
