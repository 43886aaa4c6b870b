#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "tessera/tensor/io/file.h"

namespace tessera {

// All operations that modify the file system, so that a test can make each one fail. It has no
// state, and any thread may use it.
class Disk {
 public:
  using Path = std::filesystem::path;

  static Disk& Real();
  virtual ~Disk() = default;

  virtual absl::StatusOr<std::shared_ptr<File>> Create(const Path& path);
  virtual absl::Status Append(File& file, std::string_view bytes);
  virtual absl::Status Sync(File& file);
  virtual absl::Status MakeFolder(const Path& path);  // The parent must exist; `path` may.
  virtual absl::Status SyncFolder(const Path& path);
  virtual absl::Status Rename(const Path& from, const Path& to);
  virtual absl::Status Remove(const Path& path);  // Recursive; `path` need not exist.

  // Also creates missing parents, and syncs the new directory entries.
  absl::Status MakeFolders(const Path& path);
  // Creates, fills and syncs a file.
  absl::Status Write(const Path& path, std::string_view bytes);
  // Writes files by their paths within `folder`. It creates and syncs any subfolders; the caller
  // syncs `folder` itself, once it has all its entries.
  absl::Status WriteAll(const Path& folder, const std::map<std::string, std::string>& files);
  // Writes atomically: a crash leaves either the old contents or the new.
  absl::Status Replace(const Path& path, std::string_view bytes);
  // Renames, and syncs the folder that `to` is in.
  absl::Status Publish(const Path& from, const Path& to);
};

}  // namespace tessera
