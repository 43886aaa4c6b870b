#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tessera/collectives/collective_log.h"

namespace tessera {

// What a rank's watchdog tells rank 0's, several times a second.
struct RankReport {
  CollectiveLog::Progress progress;  // Its `error` is also set when the rank has thrown.
  double waited_seconds = 0;         // In `progress.waiting_in`.
  bool last = false;
  // For how long CUDA or NCCL has not answered, other than in a collective, and to what.
  double blocked_seconds = 0;
  std::string blocked_action;

  std::string DescribeBlockedCall() const;

  std::string Encode() const;
  static RankReport Decode(std::string_view bytes);
};

// Detects mismatched collectives, stalls and failures in the ranks' reports, and names the ranks at
// fault. It has no clock, thread or network of its own.
class CollectiveMatcher {
 public:
  explicit CollectiveMatcher(int ranks) : ranks_(ranks) {}

  void AddReport(int rank, RankReport report);
  // Advances time by `seconds`. Returns the reason to end the job, once there is one.
  std::optional<std::string> Check(double seconds, double timeout_seconds);
  // Whether every rank has sent its last report.
  bool finished() const;

 private:
  struct Rank {
    RankReport latest;
    int64_t issued = 0;
    double silent_seconds = 0;
  };
  struct Claim {
    CollectiveLog::Call call;
    int rank = 0;
  };

  void Match(int64_t number, const Claim& claim);
  std::optional<std::string> FindStall(double timeout_seconds) const;

  std::vector<Rank> ranks_;
  // For each collective that some rank has yet to issue, the first report from each process group.
  std::deque<std::map<int, Claim>> claims_;
  int64_t first_claim_ = 0;
  std::string mismatch_;
  std::string failure_;
  double failure_age_ = 0;
};

}  // namespace tessera
