#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "tessera/tensor/status.h"

namespace tessera {

// An open regular file. Every error message includes its name.
class File {
 public:
  static absl::StatusOr<std::shared_ptr<File>> OpenForReading(const std::filesystem::path& path);
  // Empties the file if it exists.
  static absl::StatusOr<std::shared_ptr<File>> Create(const std::filesystem::path& path);
  // Creates the file unless it exists.
  static absl::StatusOr<std::shared_ptr<File>> OpenForAppending(const std::filesystem::path& path);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  const std::string& name() const { return name_; }
  int64_t size() const { return size_; }  // When it was opened.

  // Reads exactly `bytes`. It does not map the file, so the process does not grow with it.
  absl::Status Read(int64_t offset, int64_t bytes, void* destination) const;
  // Unbuffered: other processes see the text at once.
  absl::Status Append(std::string_view text);
  absl::Status Truncate(int64_t bytes);
  absl::Status Sync();
  // False if another process has the lock. It is released when this object is destroyed or the
  // process exits.
  absl::StatusOr<bool> TryLock();

 private:
  File(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {}
  static absl::StatusOr<std::shared_ptr<File>> Open(const std::filesystem::path& path, int flags);

  int descriptor_;
  std::string name_;
  int64_t size_ = 0;
};

// "cannot <verb> <name>: <what errno says>". Its code is NotFound, ResourceExhausted for a full
// disk, or Unavailable, which distinguishes it from invalid contents (InvalidArgument).
absl::Status SystemFailure(const char* verb, const std::string& name);

// Fails if the file is larger than `most_bytes`.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, int64_t most_bytes);
// Like `ReadFile`, but strips a UTF-8 byte order mark.
absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path, int64_t most_bytes);

}  // namespace tessera
