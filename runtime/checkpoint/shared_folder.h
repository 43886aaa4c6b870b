// Seeing what another host has changed. An NFS client remembers which names a folder has and lacks
// until the folder's cached attributes expire (nfs(5), "Directory entry caching").
#pragma once

#include <filesystem>
#include <functional>

namespace tessera {

// Has this host check the folders above `path` with the server. A mount with `nocto` ignores it.
void RefreshFoldersAbove(const std::filesystem::path& path);

// Polls until `is_visible` finds a change at `path` that another host has completed. Gives up once
// any cache must have expired: after a minute, or after seconds on a local file system.
bool AwaitSharedChange(const std::filesystem::path& path, const std::function<bool()>& is_visible);

// Polls `condition` for that long.
bool BecomesTrue(double seconds, const std::function<bool()>& condition);

}  // namespace tessera
