#include "tessera/tensor/io/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "tessera/tensor/memory.h"

namespace tessera {

absl::Status SystemFailure(const char* verb, const std::string& name) {
  const int error = errno;
  const bool has_no_room = error == ENOSPC || error == EDQUOT || error == EFBIG;
  return {error == ENOENT ? absl::StatusCode::kNotFound
          : has_no_room   ? absl::StatusCode::kResourceExhausted
                          : absl::StatusCode::kUnavailable,
          absl::StrCat("cannot ", verb, " ", name, ": ", std::generic_category().message(error))};
}

absl::StatusOr<std::shared_ptr<File>> File::OpenForReading(const std::filesystem::path& path) {
  return Open(path, O_RDONLY);
}

absl::StatusOr<std::shared_ptr<File>> File::Create(const std::filesystem::path& path) {
  return Open(path, O_WRONLY | O_CREAT | O_TRUNC);
}

absl::StatusOr<std::shared_ptr<File>> File::OpenForAppending(const std::filesystem::path& path) {
  return Open(path, O_WRONLY | O_CREAT | O_APPEND);
}

absl::StatusOr<std::shared_ptr<File>> File::Open(const std::filesystem::path& path, int flags) {
  // Without O_NONBLOCK, opening a pipe would wait for its other end.
  const int descriptor = open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666);
  if (descriptor < 0) return SystemFailure(flags == O_RDONLY ? "open" : "create", path);
  std::shared_ptr<File> file(new File(descriptor, path));
  struct stat info{};
  if (fstat(descriptor, &info) != 0) return SystemFailure("examine", path);
  if (S_ISDIR(info.st_mode)) return Refusal(file->name_, " is a folder, not a file");
  if (flags == O_RDONLY && !S_ISREG(info.st_mode)) {
    return Refusal(file->name_, " is a pipe or a device, not a regular file");
  }
  file->size_ = info.st_size;
  return file;
}

File::~File() { close(descriptor_); }

absl::Status File::Read(int64_t offset, int64_t bytes, void* destination) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count =
        pread(descriptor_, static_cast<char*>(destination) + done, bytes - done, offset + done);
    if (count == 0) {
      return Refusal(name_, " ends before byte ", offset + done, ": it has been cut short");
    }
    if (count < 0 && errno != EINTR) return SystemFailure("read", name_);
    if (count > 0) done += count;
  }
  return absl::OkStatus();
}

absl::Status File::Append(std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = write(descriptor_, text.data(), text.size());
    if (count < 0 && errno != EINTR) return SystemFailure("write", name_);
    if (count > 0) text.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status File::Truncate(int64_t bytes) {
  return ftruncate(descriptor_, bytes) == 0 ? absl::OkStatus() : SystemFailure("shorten", name_);
}

absl::Status File::Sync() {
  return fsync(descriptor_) == 0 ? absl::OkStatus() : SystemFailure("sync", name_);
}

absl::StatusOr<bool> File::TryLock() {
  if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return true;
  if (errno == EWOULDBLOCK) return false;
  return SystemFailure("lock", name_);
}

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, int64_t most_bytes) {
  TESSERA_ASSIGN_OR_RETURN(const auto file, File::OpenForReading(path));
  if (file->size() > most_bytes) {
    return Refusal(file->name(), " has ", FormatBytes(file->size()), "; the limit is ",
                   FormatBytes(most_bytes));
  }
  std::string bytes(file->size(), '\0');
  TESSERA_RETURN_IF_ERROR(file->Read(0, file->size(), bytes.data()));
  return bytes;
}

absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path, int64_t most_bytes) {
  TESSERA_ASSIGN_OR_RETURN(std::string text, ReadFile(path, most_bytes));
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    return Refusal(path.string(), " is in UTF-16; save it as UTF-8");
  }
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  return text;
}

}  // namespace tessera
