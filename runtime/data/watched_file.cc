#include "tessera/runtime/data/watched_file.h"

#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>

#include "tessera/tensor/arithmetic.h"

namespace tessera {
namespace {

constexpr int64_t kWatchedBlockBytes = 4 * kKiB;

// Appends the checksum of each block of `bytes`.
void ChecksumBlocks(std::string_view bytes, std::vector<uint64_t>& checksums) {
  for (size_t offset = 0; offset < bytes.size(); offset += kWatchedBlockBytes) {
    const std::string_view block = bytes.substr(offset, kWatchedBlockBytes);
    checksums.push_back(XXH3_64bits(block.data(), block.size()));
  }
}

// Of the start, the middle and the end.
absl::StatusOr<uint64_t> ChecksumSample(const File& file) {
  const int64_t bytes = std::min(kWatchedBlockBytes, file.size());
  std::string sample(3 * bytes, '\0');
  for (int64_t i = 0; i < 3; ++i) {
    const int64_t offset = i == 2 ? file.size() - bytes : i * (file.size() - bytes) / 2;
    TESSERA_RETURN_IF_ERROR(file.Read(offset, bytes, &sample[i * bytes]));
  }
  return XXH3_64bits(sample.data(), sample.size());
}

template <typename... Parts>
absl::Status Changed(const std::string& path, const Parts&... how) {
  return Refusal(path, " has changed since this job opened it: ", how...);
}

}  // namespace

absl::StatusOr<WatchedFile::Stamp> WatchedFile::StampOf(const std::string& path) {
  struct stat info{};
  if (stat(path.c_str(), &info) != 0) return SystemFailure("open", path);
  return Stamp{.size = info.st_size,
               .inode = info.st_ino,
               .mtime = {info.st_mtim.tv_sec, info.st_mtim.tv_nsec},
               .ctime = {info.st_ctim.tv_sec, info.st_ctim.tv_nsec}};
}

absl::StatusOr<WatchedFile> WatchedFile::Open(const std::string& path, int64_t& checksum_budget) {
  TESSERA_ASSIGN_OR_RETURN(const auto file, File::OpenForReading(path));
  TESSERA_ASSIGN_OR_RETURN(const Stamp stamp, StampOf(path));
  WatchedFile watched(path, stamp);
  TESSERA_RETURN_IF_ERROR(watched.ExpectSize(file->size()));
  if (stamp.size > checksum_budget) {
    TESSERA_ASSIGN_OR_RETURN(watched.sample_checksum_, ChecksumSample(*file));
    return watched;
  }
  checksum_budget -= stamp.size;
  std::string bytes;
  for (int64_t offset = 0; offset < stamp.size; offset += std::ssize(bytes)) {
    bytes.resize(std::min(64 * kWatchedBlockBytes, stamp.size - offset));
    TESSERA_RETURN_IF_ERROR(file->Read(offset, std::ssize(bytes), bytes.data()));
    ChecksumBlocks(bytes, watched.block_checksums_);
  }
  return watched;
}

absl::Status WatchedFile::ExpectSize(int64_t bytes) const {
  return bytes == stamp_.size ? absl::OkStatus() : Changed(path_, "it is still being written");
}

absl::StatusOr<std::string> WatchedFile::Read(int64_t offset, int64_t bytes) const {
  TESSERA_ASSIGN_OR_RETURN(const auto file, File::OpenForReading(path_));
  if (file->size() != stamp_.size) {
    return Changed(path_, "it had ", stamp_.size, " bytes, and has ", file->size());
  }
  if (!block_checksums_.empty()) return ReadChecksummed(*file, offset, bytes);
  std::string result(bytes, '\0');
  TESSERA_RETURN_IF_ERROR(file->Read(offset, bytes, result.data()));
  // After the read, so that a write during it is seen too.
  TESSERA_RETURN_IF_ERROR(CheckStamp(*file));
  return result;
}

absl::StatusOr<std::string> WatchedFile::ReadChecksummed(const File& file, int64_t offset,
                                                         int64_t bytes) const {
  const int64_t first_block = offset / kWatchedBlockBytes;
  const int64_t start = first_block * kWatchedBlockBytes;
  const int64_t end =
      std::min(stamp_.size, CeilDiv(offset + bytes, kWatchedBlockBytes) * kWatchedBlockBytes);
  std::string blocks(end - start, '\0');
  TESSERA_RETURN_IF_ERROR(file.Read(start, end - start, blocks.data()));
  std::vector<uint64_t> checksums;
  ChecksumBlocks(blocks, checksums);
  if (!std::equal(checksums.begin(), checksums.end(), block_checksums_.begin() + first_block)) {
    return Changed(path_, "its contents differ between bytes ", start, " and ", end);
  }
  return blocks.substr(offset - start, bytes);
}

absl::Status WatchedFile::CheckStamp(const File& file) const {
  TESSERA_ASSIGN_OR_RETURN(const Stamp now, StampOf(path_));
  if (now == stamp_) return absl::OkStatus();
  if (now.inode != stamp_.inode && now.ctime != stamp_.ctime) {
    return Changed(path_, "another file has taken its place");
  }
  if (now.size != stamp_.size || now.mtime != stamp_.mtime) {
    return Changed(path_, "it was written to or touched, and is too large to compare");
  }
  // chmod and ln change the ctime alone, and some network file systems renumber their inodes. A
  // copy that restores the mtime looks the same, but has other contents.
  TESSERA_ASSIGN_OR_RETURN(const uint64_t checksum, ChecksumSample(file));
  return checksum == sample_checksum_ ? absl::OkStatus() : Changed(path_, "its contents differ");
}

}  // namespace tessera
