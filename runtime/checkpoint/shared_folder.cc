#include "tessera/runtime/checkpoint/shared_folder.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <thread>

#include "tessera/tensor/stream.h"

namespace tessera {
namespace {

// Judged by the nearest folder that this host can see.
bool IsOnNetwork(const std::filesystem::path& start) {
  constexpr std::array<int64_t, 5> kLocal = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                             TMPFS_MAGIC, OVERLAYFS_SUPER_MAGIC};
  struct statfs system{};
  std::error_code ignored;
  std::filesystem::path path = std::filesystem::absolute(start, ignored);
  while (statfs(path.c_str(), &system) != 0 && path.has_relative_path()) path = path.parent_path();
  return std::ranges::count(kLocal, system.f_type) == 0;
}

}  // namespace

// Opening a folder revalidates its attributes. Outer ones go first, since they may hide the rest.
void RefreshFoldersAbove(const std::filesystem::path& path) {
  std::error_code ignored;
  std::filesystem::path folder;
  for (const auto& name : std::filesystem::absolute(path, ignored).parent_path()) {
    folder /= name;
    const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor >= 0) close(descriptor);
  }
}

bool AwaitSharedChange(const std::filesystem::path& path, const std::function<bool()>& is_visible) {
  constexpr double kAttributeCacheSeconds = 60;  // The default of acdirmax.
  constexpr double kMarginSeconds = 3;
  return BecomesTrue(kMarginSeconds + (IsOnNetwork(path) ? kAttributeCacheSeconds : 0), [&] {
    RefreshFoldersAbove(path);
    return is_visible();
  });
}

bool BecomesTrue(double seconds, const std::function<bool()>& condition) {
  for (const double deadline = Now() + seconds; !condition();) {
    if (Now() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  return true;
}

}  // namespace tessera
