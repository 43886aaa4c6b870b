#pragma once

#include <exception>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tessera/tensor/status.h"

namespace tessera {

class CollectiveLog;
class Watchdog;
class World;
struct MpiChannels;

// These need a world of several ranks.
namespace internal {
CollectiveLog& LogOf(World& world);
const MpiChannels& ChannelsOf(const World& world);
int NewMpiTag(World& world);
}  // namespace internal

inline constexpr int kExitFailed = 1;    // While running.
inline constexpr int kExitRefused = 2;   // Before starting.
inline constexpr int kExitStopped = 75;  // Saved, and not finished.
inline constexpr double kDefaultTimeoutSeconds = 600;

// Writes "tessera: error: <cause>" to stderr.
void PrintError(const std::string& cause);
void PrintWarning(const std::string& text);

// The processes of a job. Join it once in a process, and use it from the training thread. All ranks
// make the same calls in the same order; a watchdog ends the job if they do not.
class World {
 public:
  // Starts MPI, unless the program has done so, or no launcher started it: then it is a world of
  // one.
  static absl::StatusOr<std::shared_ptr<World>> Join();
  // A world of this process alone, whatever job it is part of.
  static std::shared_ptr<World> Alone();
  // One rank of a dry run. Collectives act as if every other rank had passed the same values.
  static std::shared_ptr<World> Imagined(int rank, int size);
  // Waits for all ranks. If an exception is propagating, it ends the job instead.
  ~World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  int rank() const { return rank_; }
  int size() const { return size_; }

  // How long a rank waits in one collective before the job ends and names the ranks that it waited
  // for. It also limits one call into CUDA or NCCL, in a job of one rank only once it has been set.
  void set_timeout(double seconds);

  // Every rank's `text`, in rank order. It blocks, so it is for set-up. `what` names it in errors.
  std::vector<std::string> AllGather(const std::string& what, const std::string& text);
  // The same for rank 0 alone; the others get nothing.
  std::vector<std::string> Gather(const std::string& what, const std::string& text);
  // Rank 0's `text`.
  std::string Broadcast(const std::string& what, const std::string& text);
  // An elementwise max all-reduce, in place. It blocks too, but briefly.
  void TakeLargest(const std::string& what, std::span<int64_t> values);

  // Gives all ranks the failure of the lowest rank that has one, naming it if the others differ.
  absl::Status Agree(const absl::Status& status);
  template <typename T>
  absl::StatusOr<T> Agree(absl::StatusOr<T> result) {
    TESSERA_RETURN_IF_ERROR(Agree(result.status()));
    return result;
  }
  // Fails on all ranks, quoting two of them, unless all pass the same lines.
  absl::Status RequireSame(const std::string& what, const std::string& lines);

  // Ends the whole job at once with status 1. The cause is printed once, however many ranks fail.
  [[noreturn]] void Fail(const std::string& cause);

  // Runs `body`, and fails the job with the cause of any exception that leaves it.
  template <typename Body>
  auto Guard(Body body) {
    try {
      return body();
    } catch (const std::exception& error) {
      Fail(error.what());
    }
  }

 private:
  friend CollectiveLog& internal::LogOf(World& world);
  friend const MpiChannels& internal::ChannelsOf(const World& world);
  friend int internal::NewMpiTag(World& world);

  World() = default;
  absl::Status Connect();
  std::vector<std::string> Collect(const std::string& what, const std::string& text,
                                   bool everywhere);

  int rank_ = 0;
  int size_ = 1;
  bool owns_mpi_ = false;
  int next_tag_ = 0;
  int exceptions_at_start_ = std::uncaught_exceptions();
  std::unique_ptr<MpiChannels> channels_;
  std::unique_ptr<Watchdog> watchdog_;
};

}  // namespace tessera
