// What `OpenTokens` reads after its file has changed.
#include <chrono>

#include "gmock/gmock.h"
#include "tessera/runtime/data/token_data.h"
#include "tessera/tests/runtime/scratch.h"

namespace tessera::testing {
namespace {

// The parameter is the file's size. Only the smaller one gets checksums of all its contents.
class ChangedData : public ::testing::TestWithParam<int64_t> {
 protected:
  ChangedData() {
    Write(path_, 'a', GetParam());
    // Older than anything that the test writes, however coarse the file system's clock is.
    std::filesystem::last_write_time(path_, written_);
    data_ = OpenTokens({path_}, {.length = 1, .vocabulary = 256}).value();
  }

  static void Write(const std::filesystem::path& path, char first_token, int64_t bytes) {
    std::ofstream(path).put(first_token);
    std::filesystem::resize_file(path, bytes);
  }

  // The first token, or the error.
  std::string Read() const {
    int32_t token = 0;
    int32_t target = 0;
    const absl::Status status = data_->Read(0, std::vector<void*>{&token, &target});
    return status.ok() ? std::string(1, static_cast<char>(token)) : std::string(status.message());
  }

  void ExpectNoticed() const {
    EXPECT_THAT(Read(), ::testing::HasSubstr("a.bin has changed since this job opened it"));
  }

  const Scratch scratch_{World::Alone()};
  const std::filesystem::path path_ = scratch_ / "a.bin";
  const std::filesystem::file_time_type written_ =
      std::filesystem::file_time_type::clock::now() - std::chrono::hours(1);
  std::shared_ptr<DataSource> data_;
};

TEST_P(ChangedData, AnotherFileOfTheSameSizeAndTimeIsNoticed) {
  Write(scratch_ / "new", 'b', GetParam());
  std::filesystem::last_write_time(scratch_ / "new", written_);
  std::filesystem::rename(scratch_ / "new", path_);
  ExpectNoticed();
}

TEST_P(ChangedData, AWriteInPlaceIsNoticed) {
  FlipBit(path_, 0);
  ExpectNoticed();
}

TEST_P(ChangedData, ALinkToOtherDataIsNoticed) {
  Write(scratch_ / "new", 'b', GetParam());
  std::filesystem::remove(path_);
  std::filesystem::create_symlink("new", path_);
  ExpectNoticed();
}

TEST_P(ChangedData, AnotherSizeIsNoticed) {
  for (const int64_t bytes : {GetParam() + 2, GetParam() - 2}) {
    std::filesystem::resize_file(path_, bytes);
    ExpectNoticed();
  }
}

TEST_P(ChangedData, NewPermissionsAndHardLinksAreNoChange) {
  std::filesystem::permissions(path_, std::filesystem::perms::owner_read);
  std::filesystem::create_hard_link(path_, scratch_ / "backup");
  EXPECT_EQ(Read(), "a");
}

TEST_P(ChangedData, AnEqualCopyIsNoChangeIfTheFileIsSmallEnoughToCompare) {
  Write(scratch_ / "new", 'a', GetParam());
  std::filesystem::last_write_time(scratch_ / "new", written_ + std::chrono::minutes(1));
  std::filesystem::rename(scratch_ / "new", path_);
  if (GetParam() > 64 << 20) return ExpectNoticed();
  EXPECT_EQ(Read(), "a");
}

INSTANTIATE_TEST_SUITE_P(Sizes, ChangedData, ::testing::Values(10'000, 100'000'000));

}  // namespace
}  // namespace tessera::testing
