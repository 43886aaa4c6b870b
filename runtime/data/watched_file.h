#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "tessera/tensor/io/file.h"

namespace tessera {

// Reads the contents that a file had when it was opened, or fails. It opens the file anew for each
// read, because there may be more files than a process can hold, and because NFS looks for changes
// on an open. It is immutable, so any thread may read.
//
// A file that fits the budget has a checksum for each block, and only its contents matter. Reading
// all of a larger one would take too long, so that is judged by its inode and its times.
class WatchedFile {
 public:
  // Reads all of the file if `checksum_budget` has that many bytes left, and subtracts them.
  static absl::StatusOr<WatchedFile> Open(const std::string& path, int64_t& checksum_budget);

  const std::string& path() const { return path_; }
  // Fails unless the file had this size when it was opened.
  absl::Status ExpectSize(int64_t bytes) const;
  // The range must lie within the file.
  absl::StatusOr<std::string> Read(int64_t offset, int64_t bytes) const;

 private:
  // The device is left out, because its number changes when NFS is mounted again.
  struct Stamp {
    bool operator==(const Stamp&) const = default;

    int64_t size = 0;
    uint64_t inode = 0;
    std::pair<int64_t, int64_t> mtime;  // Seconds and nanoseconds.
    std::pair<int64_t, int64_t> ctime;
  };

  WatchedFile(std::string path, Stamp stamp) : path_(std::move(path)), stamp_(std::move(stamp)) {}

  static absl::StatusOr<Stamp> StampOf(const std::string& path);
  absl::StatusOr<std::string> ReadChecksummed(const File& file, int64_t offset,
                                              int64_t bytes) const;
  absl::Status CheckStamp(const File& file) const;

  std::string path_;
  Stamp stamp_;
  std::vector<uint64_t> block_checksums_;  // Empty for a file beyond the budget,
  uint64_t sample_checksum_ = 0;           // which has this one of a few blocks.
};

}  // namespace tessera
