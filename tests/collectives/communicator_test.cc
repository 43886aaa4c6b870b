// One suite for MPI and NCCL. All values are small integers, so every sum is exact in bf16 too.
#include "tessera/collectives/communicator.h"

#include "gmock/gmock.h"
#include "tessera/tensor/dry_backend.h"
#include "tessera/tensor/transfer.h"
#include "tessera/tests/support/job.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

float ValueOf(int rank, int64_t index) { return static_cast<float>((rank * 5 + index) % 13); }

float SumOver(int ranks, int64_t index) {
  float sum = 0;
  for (int rank = 0; rank < ranks; ++rank) sum += ValueOf(rank, index);
  return sum;
}

template <typename Element>
std::vector<float> Tabulate(int64_t count, Element element) {
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = element(i);
  return values;
}

// By dtype, the size of a piece, and the size below which segments are coalesced.
class Collectives : public ::testing::TestWithParam<std::tuple<DType, int64_t, int64_t>> {
 protected:
  static constexpr std::array<int64_t, 5> kCounts = {3, 0, 1, 1001, 64};

  Tensor Own(int64_t count) {
    const auto values = Tabulate(count, [&](int64_t i) { return ValueOf(rank_, i); });
    return FromFloats(mesh_->device(), values, {count}, std::get<DType>(GetParam()));
  }
  Tensor Blank(int64_t count) {
    return Tensor::Full(mesh_->device(), {count}, std::get<DType>(GetParam()), -1);
  }
  void Between(const std::function<void(Communicator&)>& collective) {
    Stream& compute = mesh_->device().compute();
    mesh_->stream().Wait(compute.Record(), "the inputs are written");
    collective(mesh_->all());
    compute.Wait(mesh_->stream().Record(), "the results are read");
  }

  std::shared_ptr<Mesh> mesh_ = NewTestMesh({.mesh = {.piece_bytes = std::get<1>(GetParam()),
                                                      .coalesce_below = std::get<2>(GetParam())}});
  int rank_ = TestWorld()->rank();
  int size_ = TestWorld()->size();
};

TEST_P(Collectives, AllGatherApartAndInPlace) {
  std::vector<Segment> segments;
  for (const int64_t count : kCounts) {
    segments.push_back({Own(count), Blank(size_ * count)});
    const auto mine = Tabulate(size_ * count, [&](int64_t i) { return ValueOf(rank_, i % count); });
    const Tensor whole =
        FromFloats(mesh_->device(), mine, {size_ * count}, std::get<DType>(GetParam()));
    segments.push_back({whole.Narrow(rank_ * count, count), whole});
  }
  Between([&](Communicator& all) { all.AllGather("a test", segments); });
  for (const auto& [send, receive] : segments) {
    const int64_t count = send.elements();
    EXPECT_EQ(ToFloats(receive),
              Tabulate(size_ * count, [&](int64_t i) { return ValueOf(i / count, i % count); }));
  }
}

TEST_P(Collectives, ReduceScatterApartAndInPlace) {
  std::vector<Segment> segments;
  for (const int64_t count : kCounts) {
    segments.push_back({Own(size_ * count), Blank(count)});
    const Tensor whole = Own(size_ * count);
    segments.push_back({whole, whole.Narrow(rank_ * count, count)});
  }
  Between([&](Communicator& all) { all.ReduceScatter("a test", segments); });
  for (const Segment& segment : segments) {
    const int64_t count = segment.receive.elements();
    EXPECT_EQ(ToFloats(segment.receive),
              Tabulate(count, [&](int64_t i) { return SumOver(size_, rank_ * count + i); }));
  }
}

TEST_P(Collectives, AllReduce) {
  std::vector<Tensor> tensors;
  tensors.reserve(kCounts.size());
  for (const int64_t count : kCounts) tensors.push_back(Own(count));
  const Tensor integers = Tensor::Full(mesh_->device(), {1}, kInt64, 0);
  const int64_t large = (int64_t{1} << 59) + 1;
  UploadBytes(&large, integers);
  Between([&](Communicator& all) {
    all.AllReduce("a test", tensors);
    all.AllReduce("integers", {&integers, 1});
  });
  for (const Tensor& tensor : tensors) {
    EXPECT_EQ(ToFloats(tensor),
              Tabulate(tensor.elements(), [&](int64_t i) { return SumOver(size_, i); }));
  }
  EXPECT_THAT(ToIntegers(integers), ElementsAre(size_ * large));
}

TEST_P(Collectives, AllToAll) {
  std::vector<Segment> segments;
  segments.reserve(kCounts.size());
  for (const int64_t count : kCounts)
    segments.push_back({Own(size_ * count), Blank(size_ * count)});
  Between([&](Communicator& all) { all.AllToAll("a test", segments); });
  for (const Segment& segment : segments) {
    const int64_t count = segment.send.elements() / size_;
    EXPECT_EQ(ToFloats(segment.receive), Tabulate(size_ * count, [&](int64_t i) {
                return ValueOf(i / count, rank_ * count + i % count);
              }));
  }
}

TEST_P(Collectives, UnevenAllToAll) {
  const auto count = [](int from, int to, int turn) { return kCounts[(2 * from + to + turn) % 5]; };
  const Tensor own = Own(2000);
  std::vector<Segment> segments;
  for (int turn = 0; turn < 2; ++turn) {
    for (int peer = 0; peer < size_; ++peer) {
      const int64_t sent = count(rank_, peer, turn);
      segments.push_back(
          {sent > 0 ? own.Narrow(peer, sent) : Tensor(), Blank(count(peer, rank_, turn))});
    }
  }
  Between([&](Communicator& all) { all.UnevenAllToAll("a test", segments); });
  for (int i = 0; i < 2 * size_; ++i) {
    EXPECT_EQ(ToFloats(segments[i].receive),
              Tabulate(count(i % size_, rank_, i / size_),
                       [&](int64_t at) { return ValueOf(i % size_, rank_ + at); }));
  }
  segments[rank_] = {Own(1), Blank(2)};
  EXPECT_THAT(ErrorOf([&] { mesh_->all().UnevenAllToAll("a test", segments); }),
              HasSubstr("to its own rank"));
}

TEST_P(Collectives, SizesThatDoNotFitAreRefusedBeforeAnythingIsSent) {
  const std::vector<Segment> segments = {{Own(3), Blank(3 * size_ + 1)}};
  EXPECT_THAT(ErrorOf([&] { mesh_->all().AllGather("a test", segments); }),
              HasSubstr("cannot send"));
}

INSTANTIATE_TEST_SUITE_P(WholeAndInPieces, Collectives,
                         ::testing::Combine(::testing::Values(kFloat32, kBFloat16),
                                            ::testing::Values(kMiB, 100),
                                            ::testing::Values(0, 300)));

class CallSizes : public StreamChecker {
 public:
  std::vector<size_t> segments;

  void OnOperation(const Stream* stream, const char* name,
                   std::span<const Access> accesses) override {
    if (std::string_view(name) == "all-gather") segments.push_back(accesses.size() / 2);
    StreamChecker::OnOperation(stream, name, accesses);
  }
};

TEST(Mesh, OnlyGpusOnSeveralNodesCoalesceAndOnlyTheirSmallSegments) {
  const auto segments_sent = [](DeviceKind kind, int ranks, int tensor) {
    const auto sizes = std::make_shared<CallSizes>();
    const auto device = internal::CreateDevice(NewDryBackend(kind, 1), {.observer = sizes});
    const auto mesh = Mesh::Create(World::Imagined(1, ranks), device, {.tensor = tensor}).value();
    std::vector<Segment> segments;
    for (const int64_t bytes : {kMiB, kMiB - 4, kMiB / 2, int64_t{4}}) {
      segments.push_back({Tensor::Empty(*device, {bytes / 4}, kFloat32),
                          Tensor::Empty(*device, {ranks / tensor * bytes / 4}, kFloat32)});
    }
    mesh->shards().AllGather("a test", segments);
    mesh->stream().Synchronize("the segments are freed");
    return sizes->segments;
  };
  EXPECT_THAT(segments_sent(DeviceKind::kCuda, 8, 1), ElementsAre(4));
  EXPECT_THAT(segments_sent(DeviceKind::kCuda, 16, 1), ElementsAre(2));
  EXPECT_THAT(segments_sent(DeviceKind::kCuda, 16, 8), ElementsAre(2));
  EXPECT_THAT(segments_sent(DeviceKind::kCpu, 16, 1), ElementsAre(4));
}

TEST(Mesh, ShardsAreNeighboursAndReplicasLieApart) {
  if (TestWorld()->size() != 4) GTEST_SKIP() << "written for 2 x 2";
  const auto mesh = NewTestMesh({.mesh = {.replicas = 2}});
  const int rank = TestWorld()->rank();
  const auto members = [&](Communicator& group) {
    const std::vector<Segment> segments = {{Tensor::Full(mesh->device(), {1}, kInt64, rank),
                                            Tensor::Empty(mesh->device(), {2}, kInt64)}};
    mesh->device().compute().Synchronize("the input is written");
    group.AllGather("ranks", segments);
    mesh->stream().Synchronize("the result is read");
    return ToIntegers(segments[0].receive);
  };
  EXPECT_THAT(members(mesh->shards()), ElementsAre(rank / 2 * 2, rank / 2 * 2 + 1));
  EXPECT_THAT(members(mesh->replicas()), ElementsAre(rank % 2, rank % 2 + 2));
}

// The watchdog would end this suite if it took that for a mismatch.
TEST(Mesh, ProcessGroupsMayExchangeDifferentSizes) {
  if (TestWorld()->size() != 4) GTEST_SKIP() << "written for 2 x 2";
  const auto mesh = NewTestMesh({.mesh = {.tensor = 2}});
  const int64_t count = 1 + mesh->data_rank();
  const Tensor values = Tensor::Full(mesh->device(), {count}, kFloat32, 1);
  mesh->device().compute().Synchronize("the input is written");
  mesh->tensor().AllReduce("a test", {&values, 1});
  mesh->tensor().stream().Synchronize("the result is read");
  EXPECT_EQ(ToFloats(values), std::vector<float>(count, 2));
}

TEST(Mesh, ReplicasMustDivideTheRanks) {
  EXPECT_THAT(ErrorOf([] { NewTestMesh({.mesh = {.replicas = 7}}); }), HasSubstr("7 replicas"));
}

}  // namespace
}  // namespace tessera::testing
