// Runs on two or more ranks, each with a GPU.
#include "tessera/collectives/nccl_transport.h"

#include "gmock/gmock.h"
#include "tessera/collectives/world.h"
#include "tessera/tensor/cuda/backend.h"
#include "tessera/tensor/launch.h"
#include "tessera/tensor/transfer.h"

namespace tessera::testing {
namespace {

World* the_world = nullptr;

struct RunTransport {
  Transport* transport;
  CollectiveKind kind;
  std::vector<Transfer> transfers;
  static constexpr const char* kName = "RunTransport";
  TESSERA_OPERANDS(transfers)
  void RunOnCpu(const KernelContext& context) const { transport->Run(context, kind, transfers); }
  void RunOnCuda(const KernelContext& context) const { transport->Run(context, kind, transfers); }
};

class NcclTransportTest : public ::testing::Test {
 protected:
  NcclTransportTest() {
    const std::vector<cuda::Gpu> gpus = cuda::FindGpus().value();
    device_ = internal::CreateDevice(cuda::OpenGpu(gpus[rank_ % gpus.size()], 1).value());
    const auto ids = the_world->AllGather("NCCL's id", rank_ == 0 ? NewNcclId().value() : "");
    transport_ = ConnectNccl(ids[0], rank_, size_).value();
  }

  template <typename Value>
  static std::vector<float> Floats(int count, Value value) {
    std::vector<float> values(count);
    for (int i = 0; i < count; ++i) values[i] = static_cast<float>(value(i));
    return values;
  }

  // Element i is 10 * rank + i.
  Tensor Own(int count, DType dtype) const {
    return FromFloats(*device_, Floats(count, [&](int i) { return 10 * rank_ + i; }), {count},
                      dtype);
  }
  int SumOfOwn(int i) const { return 5 * size_ * (size_ - 1) + size_ * i; }

  // With an empty transfer first.
  void Transmit(CollectiveKind kind, std::vector<Transfer> transfers) const {
    const Tensor empty = Own(0, kFloat32);
    transfers.insert(transfers.begin(), {empty, empty});
    Launch(RunTransport{transport_.get(), kind, std::move(transfers)});
    EXPECT_EQ(transport_->PollError(), "");
  }

  const int rank_ = the_world->rank();
  const int size_ = the_world->size();
  std::shared_ptr<Device> device_;
  std::unique_ptr<Transport> transport_;
};

TEST_F(NcclTransportTest, AllGathersOutOfPlaceAndInPlace) {
  const Tensor apart = Own(3 * size_, kBFloat16);
  const Tensor in_place = Own(2 * size_, kFloat32);
  const Tensor part = Own(3, kBFloat16);
  Transmit(CollectiveKind::kAllGather, {{part, apart}, {in_place.Narrow(2 * rank_, 2), in_place}});
  EXPECT_EQ(ToFloats(apart), Floats(3 * size_, [](int i) { return 10 * (i / 3) + i % 3; }));
  EXPECT_EQ(ToFloats(in_place), Floats(2 * size_, [](int i) { return 10 * (i / 2) + i; }));
}

TEST_F(NcclTransportTest, ReduceScattersOutOfPlaceAndInPlace) {
  const Tensor whole = Own(3 * size_, kFloat32);
  const Tensor apart = Own(3, kFloat32);
  const Tensor other = Own(2 * size_, kFloat32);
  const Tensor in_place = other.Narrow(2 * rank_, 2);
  Transmit(CollectiveKind::kReduceScatter, {{whole, apart}, {other, in_place}});
  EXPECT_EQ(ToFloats(apart), Floats(3, [&](int i) { return SumOfOwn(3 * rank_ + i); }));
  EXPECT_EQ(ToFloats(in_place), Floats(2, [&](int i) { return SumOfOwn(2 * rank_ + i); }));
}

TEST_F(NcclTransportTest, SumsFloatsAndIntegers) {
  const Tensor floats = Own(5, kFloat32);
  const Tensor integers = Tensor::Full(*device_, {2}, kInt64, -0x1p40F);
  Transmit(CollectiveKind::kAllReduce, {{floats, floats}, {integers, integers}});
  EXPECT_EQ(ToFloats(floats), Floats(5, [&](int i) { return SumOfOwn(i); }));
  EXPECT_THAT(ToIntegers(integers), ::testing::Each(-(int64_t{size_} << 40)));
}

TEST_F(NcclTransportTest, ExchangesParts) {
  const Tensor send = Own(2 * size_, kBFloat16);
  const Tensor receive = Tensor::EmptyLike(send);
  Transmit(CollectiveKind::kAllToAll, {{send, receive}});
  EXPECT_EQ(ToFloats(receive),
            Floats(2 * size_, [&](int i) { return 10 * (i / 2) + 2 * rank_ + i % 2; }));
}

TEST_F(NcclTransportTest, TakesNothingButEmptyTransfers) {
  Transmit(CollectiveKind::kAllGather, {});
  EXPECT_NO_THROW(device_->compute().Synchronize("test"));
}

TEST_F(NcclTransportTest, ABadIdOrRankIsAStatus) {
  EXPECT_EQ(ConnectNccl("short", 0, 2).status().message(),
            "an NCCL identifier has 128 bytes, not 5");
  EXPECT_THAT(std::string(ConnectNccl(NewNcclId().value(), 2, 2).status().message()),
              ::testing::StartsWith("NCCL failed to connect the ranks: invalid argument"));
}

}  // namespace
}  // namespace tessera::testing

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const auto world = tessera::World::Join().value();
  tessera::testing::the_world = world.get();
  return RUN_ALL_TESTS();
}
