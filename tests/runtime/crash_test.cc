// A save fails, or the machine dies, at each file operation in turn.
#include <mutex>

#include "gtest/gtest.h"
#include "tessera/runtime/checkpoint/reader.h"
#include "tessera/runtime/checkpoint/store.h"
#include "tessera/tensor/transfer.h"
#include "tessera/tests/runtime/scratch.h"

namespace tessera::testing {
namespace {

namespace fs = std::filesystem;

enum class Fault : uint8_t {
  kFailsOnce,         // As a full disk may.
  kLosesAllUnsynced,  // The machine dies.
  kKeepsOnlyRenames,  // It dies, and had happened to store renames and removals but nothing else.
};

// Nothing is really synced, which would be slow. It notes what a sync would have made safe.
class FaultyDisk : public Disk {
 public:
  FaultyDisk(Fault fault, int64_t at) : fault_(fault), at_(at) {}

  bool has_struck() const { return operations_ > at_; }

  absl::StatusOr<std::shared_ptr<File>> Create(const Path& path) override {
    TESSERA_RETURN_IF_ERROR(Begin(path));
    unsynced_entries_.push_back({.path = path});
    return Disk::Create(path);
  }
  absl::Status Append(File& file, std::string_view bytes) override {
    TESSERA_RETURN_IF_ERROR(Begin(file.name()));
    unsynced_files_.insert(file.name());
    return Disk::Append(file, bytes);
  }
  absl::Status Sync(File& file) override {
    TESSERA_RETURN_IF_ERROR(Begin(file.name()));
    unsynced_files_.erase(file.name());
    return absl::OkStatus();
  }
  absl::Status MakeFolder(const Path& path) override {
    TESSERA_RETURN_IF_ERROR(Begin(path));
    unsynced_entries_.push_back({.path = path});
    return Disk::MakeFolder(path);
  }
  absl::Status SyncFolder(const Path& path) override {
    TESSERA_RETURN_IF_ERROR(Begin(path));
    std::erase_if(unsynced_entries_,
                  [&](const Entry& entry) { return entry.path.parent_path() == path; });
    return absl::OkStatus();
  }
  absl::Status Rename(const Path& from, const Path& to) override {
    TESSERA_RETURN_IF_ERROR(Begin(from));
    const auto moved = [&](const Path& path) {
      const bool is_below = path.string().starts_with(from.string() + "/");
      return is_below ? to / path.lexically_relative(from) : path;
    };
    for (Entry& entry : unsynced_entries_) entry.path = moved(entry.path);
    for (const Path& path : std::exchange(unsynced_files_, {})) unsynced_files_.insert(moved(path));
    unsynced_entries_.push_back({to, from});
    return Disk::Rename(from, to);
  }
  absl::Status Remove(const Path& path) override {
    const bool was_dead = has_struck();
    const absl::Status status = Begin(path);
    // A removal that is cut short has taken part of a folder.
    if (!status.ok() && !was_dead) fs::remove(path / "manifest.json");
    return status.ok() ? Disk::Remove(path) : status;
  }

  void Reboot() {
    if (fault_ == Fault::kFailsOnce) return;
    std::error_code gone;
    for (const Path& path : unsynced_files_) fs::resize_file(path, 0, gone);
    for (; !unsynced_entries_.empty(); unsynced_entries_.pop_back()) {
      const auto& [path, old_name] = unsynced_entries_.back();
      if (old_name.empty()) fs::remove_all(path, gone);
      if (!old_name.empty() && fault_ == Fault::kLosesAllUnsynced) fs::rename(path, old_name, gone);
    }
  }

 private:
  struct Entry {
    Path path;
    Path old_name;
  };

  absl::Status Begin(const Path& path) {
    const int64_t number = operations_++;
    if (number < at_ || (number > at_ && fault_ == Fault::kFailsOnce)) return absl::OkStatus();
    return absl::UnavailableError("cannot write " + path.string() + ": No space left on device");
  }

  Fault fault_;
  int64_t at_;
  int64_t operations_ = 0;
  std::set<Path> unsynced_files_;
  std::vector<Entry> unsynced_entries_;
};

class Crash : public ::testing::Test {
 protected:
  // Each rank has one row of two tensors, filled with the step.
  TrainingState StateAt(int64_t step) {
    TrainingState state{.files = {{"config.json", "{}"}, {"templates/chat", "text"}}};
    for (const char* name : {"a", "b"}) {
      state.tensors.push_back({name,
                               {world_->size(), 2},
                               {Tensor::Full(*device_, {1, 2}, kFloat32, step), world_->rank()}});
    }
    return state;
  }

  // Returns whether the fault struck at all.
  bool SaveThreeAndResume(Fault fault, int64_t at, int victim, bool in_background) {
    const Scratch scratch(world_);
    FaultyDisk disk(fault, world_->rank() == victim ? at : INT64_MAX);
    int64_t promised = 0;
    absl::Status status;
    {
      CheckpointStore store(*world_, scratch / "checkpoints", /*keep=*/1, disk);
      for (int64_t step = 1; step <= 3 && status.ok(); ++step) {
        status = store.Save(step, StateAt(step), in_background);
        if (status.ok()) status = store.Close();
        if (status.ok()) promised = step;
      }
    }
    std::array<int64_t, 1> struck = {disk.has_struck() ? 1 : 0};
    world_->TakeLargest("whether it struck", struck);
    EXPECT_EQ(status.ok(), struck[0] == 0) << "every failure is reported on every rank";
    disk.Reboot();

    FaultyDisk sound(fault, INT64_MAX);
    CheckpointStore store(*world_, scratch / "checkpoints", /*keep=*/1, sound);
    const TrainingState state = StateAt(0);
    const auto resumed = store.Resume(state.tensors, [](const auto&) { return absl::OkStatus(); });
    EXPECT_EQ(resumed.status(), absl::OkStatus());
    if (!resumed.ok()) return false;
    EXPECT_TRUE(resumed->step == promised || resumed->step == promised + 1) << resumed->step;
    EXPECT_EQ(ToFloats(state.tensors[1].local.rows)[1], resumed->step);
    scratch.OnFirstRank([&] {
      for (const auto& [step, path] : CheckpointStore::List(scratch / "checkpoints")) {
        auto reader = CheckpointReader::Open(path);
        EXPECT_EQ(reader.ok() ? reader->VerifyAll() : reader.status(), absl::OkStatus());
      }
    });
    EXPECT_EQ(store.Save(resumed->step + 1, state, false), absl::OkStatus());
    EXPECT_EQ(store.Close(), absl::OkStatus());
    EXPECT_EQ(std::distance(fs::directory_iterator(scratch / "checkpoints"), {}), 1);
    return struck[0] != 0;
  }

  void AtEveryOperation(Fault fault, int victim, bool in_background) {
    int64_t at = 0;
    for (bool struck = true; struck; ++at) {
      SCOPED_TRACE(absl::StrCat("operation ", at));
      struck = SaveThreeAndResume(fault, at, victim, in_background);
    }
    EXPECT_GT(at, 15);
  }

  std::shared_ptr<World> world_ = TestWorld();
  std::shared_ptr<Device> device_ = Device::Cpu();
};

TEST_F(Crash, AFailureOnAnyRankLeavesTheLastCheckpointIntact) {
  AtEveryOperation(Fault::kFailsOnce, 0, /*in_background=*/true);
  AtEveryOperation(Fault::kFailsOnce, world_->size() - 1, /*in_background=*/false);
}

TEST_F(Crash, SoDoesLosingWhatWasNotSynced) {
  if (world_->size() > 1) GTEST_SKIP() << "the model of the disk belongs to one process";
  for (const Fault fault : {Fault::kLosesAllUnsynced, Fault::kKeepsOnlyRenames}) {
    for (const bool in_background : {false, true}) AtEveryOperation(fault, 0, in_background);
  }
}

}  // namespace
}  // namespace tessera::testing
