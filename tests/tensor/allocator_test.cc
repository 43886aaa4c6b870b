#include "tessera/tensor/allocator.h"

#include <algorithm>
#include <vector>

#include "gmock/gmock.h"
#include "tessera/tensor/dry_backend.h"
#include "tessera/tensor/kernels/random.h"
#include "tessera/tensor/transfer.h"
#include "tessera/tests/support/gate.h"
#include "tessera/tests/support/test_device.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using AllocatorTest = DeviceTest;

Tensor Bytes(Device& device, int64_t bytes, MemoryTag tag = {}) {
  return Tensor::Empty(device, {bytes}, kUInt8, std::move(tag));
}

// The block placements from a seeded sequence of allocations and frees.
std::vector<std::pair<int64_t, int64_t>> PlacesOfRandomRun(Device& device) {
  std::vector<std::pair<int64_t, int64_t>> places;
  std::vector<Tensor> live(24);
  for (uint64_t i = 0; i < 2000; ++i) {
    Tensor& slot = live[kernels::Mix(1, i) % live.size()];
    slot = Bytes(device, 1 + static_cast<int64_t>(kernels::Mix(2, i) % (1 << (8 + i % 14))));
    const internal::AllocatorBlock& block = internal::BlockOf(*slot.storage());
    places.emplace_back(block.segment, block.offset);
    if (device.traits().dry) continue;
    EXPECT_EQ(reinterpret_cast<intptr_t>(block.data) % kAlignment, 0);
    EXPECT_EQ(1, std::ranges::count_if(live, [&](const Tensor& other) {
                if (!other) return false;
                const internal::AllocatorBlock& b = internal::BlockOf(*other.storage());
                return b.data < block.data + block.bytes && block.data < b.data + b.bytes;
              }));
  }
  return places;
}

TEST_F(AllocatorTest, BlocksNeverOverlapAndDependOnProgramOrderAlone) {
  const auto places = PlacesOfRandomRun(device());
  const auto held_back = Device::Cpu();
  const Gate gate(held_back->compute());
  // A GPU's arena grows in other steps than a CPU's.
  const auto dry = internal::CreateDevice(NewDryBackend(device().kind(), 1));
  EXPECT_EQ(places, PlacesOfRandomRun(device().kind() == DeviceKind::kCpu ? *held_back : *dry));
}

TEST_F(AllocatorTest, FreedNeighboursMergeAndAreReused) {
  Bytes(device(), 6 * kMiB);
  {
    std::vector<Tensor> thirds;
    thirds.reserve(3);
    for (int i = 0; i < 3; ++i) thirds.push_back(Bytes(device(), 2 * kMiB));
    thirds[0] = {};
    thirds[2] = {};
  }
  Bytes(device(), 6 * kMiB);
  EXPECT_EQ(device().memory().reserved_bytes, 6 * kMiB);
}

TEST_F(AllocatorTest, CountsBytesByCategory) {
  const Tensor state = Bytes(device(), 1000, {.category = MemoryCategory::kOptimizerState});
  Bytes(device(), 300);
  const MemoryStats& stats = device().memory();
  EXPECT_EQ(stats.live(MemoryCategory::kOptimizerState), 1024);
  EXPECT_EQ(stats.live(MemoryCategory::kActivation), 0);
  EXPECT_EQ(stats.peak(MemoryCategory::kActivation), 512);
  EXPECT_EQ(stats.peak_bytes, 1536);
}

TEST(AllocatorLimitTest, ReleasesCachedSegmentsBeforeOutOfMemory) {
  const auto device = internal::CreateDevice(NewTestBackend(), {.memory_limit = 8 * kMiB});
  Bytes(*device, 4 * kMiB);
  Bytes(*device, 8 * kMiB);
  EXPECT_EQ(device->memory().peak_reserved_bytes, 8 * kMiB);
}

TEST(AllocatorLimitTest, OutOfMemoryShowsWhatHoldsTheMemory) {
  const auto device = internal::CreateDevice(NewTestBackend(), {.memory_limit = 8 * kMiB});
  const Tensor held = Bytes(*device, 6 * kMiB, {.owner = MakeName("layers.3.mlp")});
  EXPECT_THAT(ErrorOf([&] { Bytes(*device, 3 * kMiB); }),
              AllOf(HasSubstr("cannot allocate 3.0 MiB"), HasSubstr("limit of 8.0 MiB"),
                    HasSubstr("6.0 MiB  activations of layers.3.mlp")));
  EXPECT_NO_THROW(Bytes(*device, 2 * kMiB));
}

TEST(ArenaTest, BlocksThatGrowTakeNoMoreThanTheLargest) {
  const auto device = internal::CreateDevice(NewTestBackend());
  for (int64_t size = 1; size <= 20; ++size) Bytes(*device, size * kMiB);
  EXPECT_EQ(device->memory().peak_reserved_bytes, 20 * kMiB);
}

TEST(ArenaTest, ReleasesItsFreeEndAndKeepsTheRest) {
  const auto device = internal::CreateDevice(NewTestBackend(), {.memory_limit = 8 * kMiB});
  const Tensor kept = Tensor::Full(*device, {100'000}, kFloat32, 7);
  Tensor::Full(*device, {7 * kMiB / 4}, kFloat32, 1);
  const Tensor small = Bytes(*device, 1);
  EXPECT_EQ(device->memory().reserved_bytes, 4 * kMiB);
  EXPECT_THAT(ToFloats(Tensor::Full(*device, {kMiB}, kFloat32, 2)), ::testing::Each(2));
  EXPECT_THAT(ToFloats(kept), ::testing::Each(7));
}

TEST(ArenaTest, LargeNeighboursStartInDifferentSetsOfACache) {
  const auto device = Device::Cpu();
  const Tensor first = Bytes(*device, 256 * kMiB);
  const Tensor second = Bytes(*device, 256 * kMiB);
  EXPECT_NE((internal::BlockOf(*second.storage()).data - internal::BlockOf(*first.storage()).data) %
                (4 * kKiB),
            0);
}

}  // namespace
}  // namespace tessera::testing
