#include "tessera/tensor/io/disk.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <set>

#include "tessera/tensor/status.h"

namespace tessera {
namespace {

Disk::Path ParentOf(const Disk::Path& path) {
  return std::filesystem::absolute(path).parent_path();
}

}  // namespace

Disk& Disk::Real() {
  static Disk disk;
  return disk;
}

absl::StatusOr<std::shared_ptr<File>> Disk::Create(const Path& path) { return File::Create(path); }

absl::Status Disk::Append(File& file, std::string_view bytes) { return file.Append(bytes); }

absl::Status Disk::Sync(File& file) { return file.Sync(); }

absl::Status Disk::MakeFolder(const Path& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) return absl::OkStatus();
  if (mkdir(path.c_str(), 0777) == 0) return absl::OkStatus();
  const absl::Status failure = SystemFailure("create the folder", path);
  // Another rank may have just made it.
  return std::filesystem::is_directory(path, ignored) ? absl::OkStatus() : failure;
}

absl::Status Disk::SyncFolder(const Path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return SystemFailure("open", path);
  // Some file systems cannot sync a folder, and have no need to.
  const bool synced = fsync(descriptor) == 0 || errno == EINVAL;
  const absl::Status status = synced ? absl::OkStatus() : SystemFailure("sync", path);
  close(descriptor);
  return status;
}

absl::Status Disk::Rename(const Path& from, const Path& to) {
  if (std::rename(from.c_str(), to.c_str()) == 0) return absl::OkStatus();
  return SystemFailure("rename", absl::StrCat(from.string(), " to ", to.string()));
}

absl::Status Disk::Remove(const Path& path) {
  std::error_code error;
  std::filesystem::remove_all(path, error);
  return error ? Refusal("cannot remove ", path.string(), ": ", error.message()) : absl::OkStatus();
}

absl::Status Disk::MakeFolders(const Path& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) return absl::OkStatus();
  const Path parent = ParentOf(path);
  if (!std::filesystem::exists(parent, ignored)) TESSERA_RETURN_IF_ERROR(MakeFolders(parent));
  TESSERA_RETURN_IF_ERROR(MakeFolder(path));
  return SyncFolder(parent);
}

absl::Status Disk::Write(const Path& path, std::string_view bytes) {
  TESSERA_ASSIGN_OR_RETURN(const auto file, Create(path));
  TESSERA_RETURN_IF_ERROR(Append(*file, bytes));
  return Sync(*file);
}

absl::Status Disk::WriteAll(const Path& folder, const std::map<std::string, std::string>& files) {
  std::set<Path> subfolders;
  for (const auto& [name, bytes] : files) {
    const Path parent = (folder / name).parent_path();
    if (Path(name).has_parent_path() && subfolders.insert(parent).second) {
      TESSERA_RETURN_IF_ERROR(MakeFolders(parent));
    }
    TESSERA_RETURN_IF_ERROR(Write(folder / name, bytes));
  }
  for (const Path& subfolder : subfolders) TESSERA_RETURN_IF_ERROR(SyncFolder(subfolder));
  return absl::OkStatus();
}

absl::Status Disk::Replace(const Path& path, std::string_view bytes) {
  const Path partial = path.string() + ".partial";
  absl::Status status = Write(partial, bytes);
  if (status.ok()) status = Publish(partial, path);
  if (!status.ok()) unlink(partial.c_str());
  return status;
}

absl::Status Disk::Publish(const Path& from, const Path& to) {
  TESSERA_RETURN_IF_ERROR(Rename(from, to));
  return SyncFolder(ParentOf(to));
}

}  // namespace tessera
