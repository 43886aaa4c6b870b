// Checkpoints of tensor-parallel slices, and loading from one mesh on another.
#include <cstdlib>

#include "gmock/gmock.h"
#include "tessera/models/hub/weights.h"
#include "tessera/runtime/checkpoint.h"
#include "tessera/runtime/checkpoint/export.h"
#include "tessera/runtime/checkpoint/writer.h"
#include "tessera/runtime/sharding.h"
#include "tessera/tensor/io/safetensors.h"
#include "tessera/tensor/transfer.h"
#include "tessera/tests/runtime/dice.h"
#include "tessera/tests/runtime/scratch.h"

namespace tessera::testing {
namespace {

using parallel::Range;
using parallel::Slice;
using ::testing::HasSubstr;

// What one rank holds of a tensor.
struct Holding {
  Range rows;
  Slice slice;
  int dimension = 0;
  bool primary = true;
};

// The indices within the whole tensor of the elements that a rank holds, in its order.
std::vector<int64_t> IndicesOf(const Shape& shape, const Holding& holding) {
  const auto& [rows, slice, dimension, primary] = holding;
  if (shape.rank() == 0) return std::vector<int64_t>(rows.count, 0);
  const auto stride = [&](int d) { return Shape(shape.extents().subspan(d + 1)).elements(); };
  std::vector<int> order = {dimension};
  for (int d = 0; d < shape.rank(); ++d) {
    if (d != dimension) order.push_back(d);
  }
  std::vector<int64_t> indices = {0};
  for (const int d : order) {
    std::vector<int64_t> along;
    for (const Range& range :
         slice&& slice.dimension == d ? slice.ranges : std::vector{Range{0, shape[d]}}) {
      for (int64_t i = range.first; i < range.end(); ++i) along.push_back(i * stride(d));
    }
    if (d == dimension) along = {along.begin() + rows.first, along.begin() + rows.end()};
    for (const int64_t outer : std::exchange(indices, {})) {
      for (const int64_t step : along) indices.push_back(outer + step);
    }
  }
  return indices;
}

// Cuts `whole` into `count` consecutive ranges. Some may be empty.
std::vector<Range> CutAtRandom(Dice& dice, Range whole, int64_t count) {
  std::vector<int64_t> bounds = {whole.first, whole.end()};
  for (int i = 1; i < count; ++i) bounds.push_back(dice.From(whole.first, whole.end()));
  std::ranges::sort(bounds);
  std::vector<Range> ranges(count);
  for (int i = 0; i < count; ++i) ranges[i] = {bounds[i], bounds[i + 1] - bounds[i]};
  return ranges;
}

// By rank, what each holds on a random mesh.
std::vector<Holding> RandomHoldings(Dice& dice, const Shape& shape, int ranks) {
  const bool is_sliced = shape.rank() > 0 && !dice.OneIn(3);
  const int dimension = is_sliced ? 0 : dice.From(0, std::max(shape.rank(), 1) - 1);
  std::vector<Slice> slices(is_sliced ? dice.DivisorOf(ranks) : 1);
  if (is_sliced) {
    const int sliced = shape.rank() == 2 && !dice.OneIn(3) ? 1 : 0;
    std::vector<Range> joined = CutAtRandom(dice, {0, shape[sliced]}, dice.From(1, 3));
    if (dice.OneIn(4)) std::ranges::reverse(joined);
    for (const Range& part : joined) {
      const std::vector<Range> ranges = CutAtRandom(dice, part, std::ssize(slices));
      for (size_t i = 0; i < slices.size(); ++i) {
        slices[i].dimension = sliced;
        slices[i].ranges.push_back(ranges[i]);
      }
    }
  }
  const int per_slice = ranks / std::ssize(slices);
  const int replicas = dice.OneIn(4) ? dice.DivisorOf(per_slice) : 1;
  std::vector<Holding> holdings;
  for (const Slice& slice : slices) {
    const int64_t rows = shape.rank() == 0 ? 1 : slice.Of(shape)[dimension];
    for (const Range& own : CutAtRandom(dice, {0, rows}, per_slice / replicas)) {
      for (int i = 0; i < replicas; ++i) holdings.push_back({own, slice, dimension, i == 0});
    }
  }
  return holdings;
}

class Resharding : public ::testing::Test {
 protected:
  static int rank() { return TestWorld()->rank(); }
  static int ranks() { return TestWorld()->size(); }

  // This rank's equal share of `whole`.
  static Range ShareOf(Range whole) {
    const int64_t first = whole.count * rank() / ranks();
    return {whole.first + first, whole.count * (rank() + 1) / ranks() - first};
  }

  // Each element of the tensor is a hash of its index.
  std::string BytesAt(const Holding& holding) const {
    std::string bytes;
    for (const int64_t index : IndicesOf(shape_, holding)) {
      const uint64_t hash = kernels::Mix(1, index);
      bytes.append(reinterpret_cast<const char*>(&hash), SizeOf(dtype_));
    }
    return bytes;
  }

  StateTensor TensorOf(const Holding& holding, const std::string& bytes) const {
    const Tensor rows = Tensor::Empty(*device_, {std::ssize(bytes) / SizeOf(dtype_)}, dtype_);
    if (!bytes.empty()) UploadBytes(bytes.data(), rows);
    return {"weights/w",
            shape_,
            {rows, holding.rows.first, holding.primary, holding.dimension, holding.slice}};
  }

  absl::Status Save(const std::filesystem::path& path, const Holding& holding,
                    bool in_background = false) const {
    CheckpointWriter writer(*TestWorld(), Disk::Real(), path);
    TESSERA_RETURN_IF_ERROR(writer.Start({{TensorOf(holding, BytesAt(holding))}}, in_background));
    return writer.Commit();
  }

  // Returns how many bytes it has read.
  int64_t ExpectToLoad(const std::filesystem::path& path, const Holding& holding) const {
    const std::string expected = BytesAt(holding);
    std::string bytes(expected.size(), '\0');
    const StateTensor tensor = TensorOf(holding, bytes);
    CheckpointReader reader = CheckpointReader::Open(path).value();
    EXPECT_EQ(reader.Load({tensor}), absl::OkStatus());
    if (!bytes.empty()) DownloadBytes(tensor.local.rows, bytes.data());
    EXPECT_TRUE(bytes == expected);
    return reader.bytes_read();
  }

  const Scratch scratch_;
  const std::filesystem::path path_ = scratch_ / "saved";
  const std::shared_ptr<Device> device_ = Device::Cpu();
  Shape shape_;
  DType dtype_ = kFloat32;
};

TEST_F(Resharding, AnyMeshLoadsWhatAnyOtherHasSaved) {
  const char* cases = std::getenv("TESSERA_PROPERTY_CASES");
  for (int seed = 0; seed < (cases != nullptr ? std::stoi(cases) : 60); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Dice dice(seed);
    std::vector<int64_t> extents(dice.OneIn(2) ? 2 : dice.From(0, 4));
    for (int64_t& extent : extents) extent = dice.From(1, extents.size() > 2 ? 4 : 12);
    shape_ = Shape(extents);
    dtype_ = std::array{kFloat32, kBFloat16, kInt64}[dice.From(0, 2)];
    const auto path = scratch_ / absl::StrCat(seed);
    const Holding own = RandomHoldings(dice, shape_, ranks())[rank()];
    ASSERT_EQ(Save(path, own, /*in_background=*/dice.OneIn(2)), absl::OkStatus());
    Dice own_dice(kernels::Mix(seed, rank()));
    for (int meshes = 0; meshes < 3; ++meshes) {
      for (const Holding& holding : RandomHoldings(own_dice, shape_, own_dice.From(1, 8))) {
        ExpectToLoad(path, holding);
      }
    }
  }
}

TEST_F(Resharding, OnlyPartsOfRowsNeedVersion3) {
  shape_ = {12, 12};
  const auto version = [&](const char* name, const Holding& holding) {
    EXPECT_EQ(Save(scratch_ / name, holding), absl::OkStatus());
    return CheckpointReader::Open(scratch_ / name)->manifest().version();
  };
  const std::vector<Range> joined = {ShareOf({0, 8}), ShareOf({8, 2}), ShareOf({10, 2})};
  EXPECT_EQ(version("rows", {{0, TotalCount(joined)}, {0, joined}}), 1);
  EXPECT_EQ(version("all columns", {ShareOf({0, 12}), {1, {{0, 5}, {5, 7}}}}), 1);
  EXPECT_EQ(version("columns", {{0, 12}, {1, joined}}), ranks() == 1 ? 1 : 3);
}

TEST_F(Resharding, ARanksFileHoldsItsSliceAsOneTensor) {
  shape_ = {5, 24};
  const Slice slice{1, {ShareOf({12, 12}), ShareOf({0, 12})}};
  ASSERT_EQ(Save(path_, {{0, 5}, slice}), absl::OkStatus());
  const auto stored = OpenSafetensors(path_ / absl::StrCat("rank-0000", rank(), ".safetensors"));
  EXPECT_THAT(stored->at("weights/w").extents, ::testing::ElementsAre(5, 24 / ranks()));
}

// The blocks end within rows, and within ranges of columns.
TEST_F(Resharding, ARankReadsEachBlockThatItNeedsOnceAndNoOther) {
  shape_ = {701, 1500};
  dtype_ = kInt64;
  const Slice slice{1, {ShareOf({0, 900}), ShareOf({900, 300}), ShareOf({1200, 300})}};
  ASSERT_EQ(Save(path_, {{0, 701}, slice}), absl::OkStatus());
  const int64_t all_bytes = shape_.elements() * SizeOf(dtype_);
  EXPECT_EQ(ExpectToLoad(path_, {{0, 701}, slice}), all_bytes / ranks());
  EXPECT_EQ(ExpectToLoad(path_, {{0, 701}}), all_bytes);
  EXPECT_EQ(ExpectToLoad(path_, {{3, 10}}), ranks() * kMiB);
  EXPECT_EQ(ExpectToLoad(path_, {{3, 10}, {1, {{5, 20}, {1200, 9}}}}), kMiB);
  EXPECT_EQ(ExpectToLoad(path_, {.rows = {5, 20}, .dimension = 1}), all_bytes / ranks());

  int64_t longest = 0;
  const auto measure = [&](int64_t, std::string_view bytes) {
    longest = std::max(longest, std::ssize(bytes));
    return absl::OkStatus();
  };
  ASSERT_EQ(CheckpointReader::Open(path_)->Read("weights/w", {.rows = {{0, 701}}}, measure),
            absl::OkStatus());
  EXPECT_LE(longest, kMiB);
}

TEST_F(Resharding, ASliceOfColumnsReadsOnlyThoseOfATensorThatWasSavedByColumns) {
  shape_ = {512, 2048};
  ASSERT_EQ(Save(path_, {.rows = ShareOf({0, 2048}), .dimension = 1}), absl::OkStatus());
  EXPECT_EQ(ExpectToLoad(path_, {{100, 50}, {1, {{7, 30}}}}), kMiB);
}

TEST_F(Resharding, DamageToAnyPieceOfASliceIsFound) {
  shape_ = {24, 24};
  for (const int dimension : {0, 1}) {
    const auto path = scratch_ / absl::StrCat(dimension);
    const Slice slice{dimension, {ShareOf({12, 12}), ShareOf({0, 12})}};
    const Holding own{{0, slice.Of(shape_)[0]}, slice};
    ASSERT_EQ(Save(path, own), absl::OkStatus());
    const Manifest manifest = CheckpointReader::Open(path)->manifest();
    for (const Manifest::Piece& piece : manifest.tensors.at("weights/w").pieces) {
      scratch_.OnFirstRank([&] { FlipBit(path / piece.file, piece.offset); });
      TrainingState state{{TensorOf(own, BytesAt(own))}};
      EXPECT_TRUE(absl::IsDataLoss(LoadCheckpoint(*TestWorld(), path, state)));
      EXPECT_TRUE(absl::IsDataLoss(CheckpointReader::Open(path)->VerifyAll()));
      scratch_.OnFirstRank([&] { FlipBit(path / piece.file, piece.offset); });
    }
  }
}

TEST_F(Resharding, SlicesThatOverlapLeaveAGapOrDoNotFitAreNotSaved) {
  const auto refusal = [&](const Shape& shape, const Shape& own, const Slice& slice,
                           int dimension = 0) {
    const Tensor rows = Tensor::Full(*device_, own, kFloat32, 0);
    const TrainingState state{{{"w", shape, {rows, 0, rank() == 0, dimension, slice}}}};
    const absl::Status status = SaveCheckpoint(*TestWorld(), path_, state);
    EXPECT_EQ(CheckSavable(*TestWorld(), state), status);
    return status.ToString();
  };
  EXPECT_THAT(refusal({2, 6}, {2, 5}, {1, {{0, 2}, {3, 3}}}),
              HasSubstr("row 0, column 2 of w is missing"));
  EXPECT_THAT(refusal({2, 6}, {2, 7}, {1, {{0, 4}, {3, 3}}}),
              HasSubstr("row 0, column 3 of w is there twice"));
  EXPECT_THAT(refusal({6}, {7}, {0, {{0, 4}, {3, 3}}}), HasSubstr("row 3 of w is there twice"));
  EXPECT_THAT(refusal({2, 6}, {2, 4}, {1, {{3, 4}}}), HasSubstr("4 columns from 3 is no part"));
  EXPECT_THAT(refusal({6, 2}, {4, 2}, {0, {{0, 3}}}), HasSubstr("this rank's slice [3, 2] of w"));
  EXPECT_THAT(refusal({2, 2, 2}, {2, 2}, {1, {{0, 1}}}), HasSubstr("sliced along dimension 1"));
  EXPECT_THAT(refusal({2, 2}, {2, 1}, {0, {{0, 1}}}, 1), HasSubstr("sharded along dimension 1"));
  EXPECT_FALSE(std::filesystem::exists(path_));
}

// A manifest of one tensor, whose pieces lie in an ample file.
Manifest ManifestOf(const Shape& shape, const std::vector<TensorRegion>& regions) {
  Manifest manifest{.files = {{"file", {.bytes = kMiB}}}};
  Manifest::Tensor& tensor = manifest.tensors["w"] = {kFloat32, shape};
  for (const auto& [dimension, rows, columns] : regions) {
    tensor.dimension = dimension;
    tensor.pieces.push_back({"file", 0, rows[0].first, rows[0].count, "0123456789abcdef", columns});
  }
  return manifest;
}

TEST(ManifestPieces, AreAcceptedIfAndOnlyIfTheyHoldEachElementOnce) {
  int accepted = 0;
  for (int seed = 0; seed < 2000; ++seed) {
    Dice dice(seed);
    const Shape shape = {dice.From(1, 2), dice.From(1, 3)};
    const auto any_range = [&](int64_t extent) {
      const int64_t first = dice.From(0, extent - 1);
      return Range{first, dice.From(1, extent - first)};
    };
    std::vector<TensorRegion> regions(dice.From(1, 4));
    std::vector<int> counts(shape.elements());
    for (auto& [dimension, rows, columns] : regions) {
      rows = {any_range(shape[0])};
      for (int64_t i = dice.From(0, 2); i > 0; --i) columns.push_back(any_range(shape[1]));
      for (const int64_t index : IndicesOf(shape, {rows[0], {1, columns}})) ++counts[index];
    }
    std::ranges::sort(regions, {}, [](const TensorRegion& each) { return each.rows[0].first; });
    const bool is_exact = counts == std::vector(counts.size(), 1);
    const auto manifest = Manifest::Decode(ManifestOf(shape, regions).Encode(), "it");
    EXPECT_EQ(manifest.value().CheckComplete().ok(), is_exact) << "seed " << seed;
    accepted += is_exact && regions.size() > 1;
  }
  EXPECT_GT(accepted, 10);
}

TEST(ManifestPieces, ThatAreMalformedAreRefused) {
  const auto refusal = [](const Shape& shape, const std::vector<TensorRegion>& regions) {
    const auto manifest = Manifest::Decode(ManifestOf(shape, regions).Encode(), "it");
    return (manifest.ok() ? manifest->CheckComplete() : manifest.status()).ToString();
  };
  EXPECT_THAT(refusal({2, 2}, {{0, {{1, 1}}}, {0, {{0, 1}}}}), HasSubstr("out of order"));
  EXPECT_THAT(refusal({2, 2}, {{0, {{0, 3}}}}), HasSubstr("outside its shape [2, 2]"));
  EXPECT_THAT(refusal({2, 2}, {{0, {{0, 2}}, {{0, 3}}}}), HasSubstr("outside its shape [2, 2]"));
  EXPECT_THAT(refusal({2, 2}, {{0, {{0, 2}}, {{0, 2}, {1, 0}}}}), HasSubstr("is empty"));
  EXPECT_THAT(refusal({2, 2}, {{0, {{0, 0}}, {{0, 2}}}}), HasSubstr("is empty"));
  EXPECT_THAT(refusal({2, 2}, {{1, {{0, 2}}, {{0, 2}}}}), HasSubstr("only a matrix"));
  EXPECT_THAT(refusal({2, 1, 2}, {{0, {{0, 2}}, {{0, 2}}}}), HasSubstr("only a matrix"));
}

// A joined QKV weight, as most families store it and as GPT-2 does.
class JoinedWeights : public Module {
 public:
  const Parameter by_rows = AddParameter("by_rows", {15, 4}, Init::Normal(1));
  const Parameter by_columns = AddParameter("by_columns", {4, 15}, Init::Normal(1));
};

TEST_F(Resharding, HubWeightsLoadIntoSlicesWhichExportAsTheSameFile) {
  const auto save_and_export = [&](World& world, Sharding& sharding, const std::string& name) {
    ASSERT_EQ(SaveCheckpoint(world, scratch_ / name, {sharding.State()}), absl::OkStatus());
    if (world.rank() != 0) return;
    CheckpointReader reader = CheckpointReader::Open(scratch_ / name).value();
    EXPECT_EQ(ExportWeights(reader, scratch_ / (name + "-hub"), {}), absl::OkStatus());
  };
  scratch_.OnFirstRank([&] {
    JoinedWeights whole;
    Sharding sharding(NewTestMesh({World::Alone()}), {.seed = 7});
    sharding.FullyShard(whole);
    ASSERT_EQ(sharding.Materialize(), absl::OkStatus());
    save_and_export(*World::Alone(), sharding, "whole");
  });

  JoinedWeights sliced;
  ASSERT_EQ(AttachWeights(scratch_ / "whole-hub", sliced).status(), absl::OkStatus());
  const std::vector<Range> ranges = {ShareOf({0, 5}), ShareOf({5, 5}), ShareOf({10, 5})};
  internal::SetSplit(sliced.by_rows, {{Slice{0, ranges}}});
  internal::SetSplit(sliced.by_columns, {{Slice{1, ranges}}});
  Sharding sharding(NewTestMesh({World::Alone()}));
  sharding.FullyShard(sliced);
  ASSERT_EQ(sharding.Materialize(), absl::OkStatus());
  save_and_export(*TestWorld(), sharding, "sliced");
  scratch_.OnFirstRank([&] {
    EXPECT_EQ(ReadFile(scratch_ / "sliced-hub/model.safetensors", kMiB).value(),
              ReadFile(scratch_ / "whole-hub/model.safetensors", kMiB).value());
  });
}

}  // namespace
}  // namespace tessera::testing
