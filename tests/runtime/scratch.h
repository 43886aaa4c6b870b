#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "tessera/tests/support/job.h"

namespace tessera::testing {

// A folder that all ranks of `world` share while the object lives.
class Scratch {
 public:
  explicit Scratch(std::shared_ptr<World> world = TestWorld()) : world_(std::move(world)) {
    std::string name = std::filesystem::temp_directory_path() / "tessera-XXXXXX";
    if (world_->rank() == 0) name = mkdtemp(name.data());
    path_ = world_->Broadcast("a scratch folder", name);
  }
  ~Scratch() {
    OnFirstRank([&] { std::filesystem::remove_all(path_); });
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

  // While the others wait.
  void OnFirstRank(const std::function<void()>& body) const {
    world_->AllGather("a change on disk", "");
    if (world_->rank() == 0) body();
    world_->AllGather("the end of that", "");
  }

 private:
  std::shared_ptr<World> world_;
  std::filesystem::path path_;
};

inline void FlipBit(const std::filesystem::path& path, int64_t offset) {
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  const auto byte = static_cast<char>(file.seekg(offset).get() ^ 1);
  file.seekp(offset).put(byte);
}

}  // namespace tessera::testing
