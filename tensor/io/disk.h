#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "tessera/tensor/io/file.h"

namespace tessera {

// Every operation by which stored data changes, so that a test can fail each in turn. It has no
// state, and any thread may use it.
class Disk {
 public:
  using Path = std::filesystem::path;

  static Disk& Real();
  virtual ~Disk() = default;

  virtual absl::StatusOr<std::shared_ptr<File>> Create(const Path& path);
  virtual absl::Status Append(File& file, std::string_view bytes);
  virtual absl::Status Sync(File& file);
  virtual absl::Status MakeFolder(const Path& path);  // Its parent exists; it may too.
  virtual absl::Status SyncFolder(const Path& path);
  virtual absl::Status Rename(const Path& from, const Path& to);
  virtual absl::Status Remove(const Path& path);  // With all below it, if it exists.

  // Also makes the parents that are missing, and syncs what it adds.
  absl::Status MakeFolders(const Path& path);
  // Creates, fills and syncs a file.
  absl::Status Write(const Path& path, std::string_view bytes);
  // The same, with any folders that are missing, and so that its name too survives a crash.
  absl::Status Add(const Path& path, std::string_view bytes);
  // Writes so that a crash leaves the old contents or the new.
  absl::Status Replace(const Path& path, std::string_view bytes);
  // Renames, and syncs the folder that `to` is in.
  absl::Status Publish(const Path& from, const Path& to);
};

}  // namespace tessera
