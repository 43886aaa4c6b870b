#include "tessera/collectives/collective_matcher.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace tessera {
namespace {

// A mismatch often shows first as a failed transfer. Waiting this long lets the real cause arrive.
constexpr double kFailureDelaySeconds = 0.3;
constexpr const char* kSlownessHint = "If that is only slowness, raise --timeout.";

std::string NameRanks(std::vector<int> ranks) {
  constexpr size_t kMostNamed = 8;
  const size_t count = ranks.size();
  ranks.resize(std::min(count, kMostNamed));
  return absl::StrCat(count == 1 ? "rank " : "ranks ", absl::StrJoin(ranks, ", "),
                      count > kMostNamed ? absl::StrCat(" and ", count - kMostNamed, " more") : "");
}

}  // namespace

std::string RankReport::Encode() const {
  std::vector<std::string> fields = {absl::StrCat(progress.started),
                                     absl::StrCat(progress.waiting_in),
                                     absl::StrCat(static_cast<int64_t>(waited_seconds * 1000)),
                                     last ? "last" : "",
                                     progress.waiting_description,
                                     progress.error,
                                     absl::StrCat(static_cast<int64_t>(blocked_seconds * 1000)),
                                     blocked_action};
  for (const CollectiveLog::Call& call : progress.issued) {
    fields.insert(fields.end(), {call.name, call.sizes, absl::StrCat(call.first_rank)});
  }
  for (std::string& field : fields) std::erase(field, '\0');
  return absl::StrJoin(fields, std::string(1, '\0'));
}

RankReport RankReport::Decode(std::string_view bytes) {
  const std::vector<std::string> fields = absl::StrSplit(std::string(bytes), '\0');
  std::vector<CollectiveLog::Call> issued;
  for (size_t i = 8; i < fields.size(); i += 3) {
    issued.push_back(
        {.name = fields[i], .sizes = fields[i + 1], .first_rank = std::stoi(fields[i + 2])});
  }
  return {.progress = {.issued = std::move(issued),
                       .started = std::stoll(fields[0]),
                       .waiting_in = std::stoll(fields[1]),
                       .waiting_description = fields[4],
                       .error = fields[5]},
          .waited_seconds = static_cast<double>(std::stoll(fields[2])) / 1000,
          .last = !fields[3].empty(),
          .blocked_seconds = static_cast<double>(std::stoll(fields[6])) / 1000,
          .blocked_action = fields[7]};
}

std::string RankReport::DescribeBlockedCall() const {
  return absl::StrFormat(
      "stalled inside CUDA or NCCL: it has waited %.0f s for the GPU to %s\n  %s", blocked_seconds,
      blocked_action, kSlownessHint);
}

void CollectiveMatcher::AddReport(int rank, RankReport report) {
  Rank& state = ranks_[rank];
  for (CollectiveLog::Call& call : std::exchange(report.progress.issued, {})) {
    Match(state.issued++, {std::move(call), rank});
  }
  if (failure_.empty() && !report.progress.error.empty()) {
    failure_ = absl::StrCat("rank ", rank, ": ", report.progress.error);
  }
  state.latest = std::move(report);
  state.silent_seconds = 0;
}

void CollectiveMatcher::Match(int64_t number, const Claim& claim) {
  if (number - first_claim_ == std::ssize(claims_)) claims_.emplace_back();
  std::map<int, Claim>& groups = claims_[number - first_claim_];
  const Claim& any = groups.empty() ? claim : groups.begin()->second;
  const Claim& peer = groups.try_emplace(claim.call.first_rank, claim).first->second;
  const bool same_name = any.call.name == claim.call.name;
  if (!mismatch_.empty() || (same_name && peer.call.sizes == claim.call.sizes)) return;
  const Claim& other = same_name ? peer : any;
  mismatch_ = absl::StrCat("ranks ", other.rank, " and ", claim.rank, " disagree on collective ",
                           number + 1, "\n  rank ", other.rank, ": ", other.call.Describe(),
                           "\n  rank ", claim.rank, ": ", claim.call.Describe(),
                           "\n  All ranks must run the same sharded modules in the same order.");
}

std::optional<std::string> CollectiveMatcher::Check(double seconds, double timeout_seconds) {
  const int64_t agreed = std::ranges::min(ranks_, {}, &Rank::issued).issued;
  for (; first_claim_ < agreed; ++first_claim_) claims_.pop_front();
  for (Rank& rank : ranks_) rank.silent_seconds += seconds;

  if (!mismatch_.empty()) return mismatch_;
  if (failure_.empty()) return FindStall(timeout_seconds);
  failure_age_ += seconds;
  return failure_age_ >= kFailureDelaySeconds ? std::optional(failure_) : std::nullopt;
}

bool CollectiveMatcher::finished() const {
  return std::ranges::all_of(ranks_, [](const Rank& rank) { return rank.latest.last; });
}

std::optional<std::string> CollectiveMatcher::FindStall(double timeout_seconds) const {
  auto waiter = std::ranges::max_element(
      ranks_, {}, [](const Rank& rank) { return rank.latest.waited_seconds; });
  const bool overdue = waiter->latest.waited_seconds >= timeout_seconds;
  const auto blocked = std::ranges::max_element(
      ranks_, {}, [](const Rank& rank) { return rank.latest.blocked_seconds; });
  // It explains a wait that began somewhat before it, too.
  if (blocked->latest.blocked_seconds >= (overdue ? timeout_seconds / 2 : timeout_seconds)) {
    return absl::StrCat("rank ", blocked - ranks_.begin(), " ",
                        blocked->latest.DescribeBlockedCall());
  }
  if (!overdue) return std::nullopt;
  // The longest wait may be for a rank that is itself held up in another process group. A
  // collective depends only on earlier ones, whatever their streams, so the earliest long wait is
  // the cause.
  for (auto rank = ranks_.begin(); rank != ranks_.end(); ++rank) {
    if (rank->latest.waited_seconds >= timeout_seconds / 2 &&
        rank->latest.progress.waiting_in < waiter->latest.progress.waiting_in) {
      waiter = rank;
    }
  }
  const CollectiveLog::Progress& wait = waiter->latest.progress;

  std::vector<int> silent;
  std::vector<int> behind;
  int64_t least_started = wait.waiting_in;
  for (const Rank& rank : ranks_)
    least_started = std::min(least_started, rank.latest.progress.started);
  for (int i = 0; i < std::ssize(ranks_); ++i) {
    if (ranks_[i].silent_seconds > timeout_seconds / 2) silent.push_back(i);
    if (ranks_[i].latest.progress.started == least_started) behind.push_back(i);
  }
  const std::string cause = !silent.empty()   ? NameRanks(silent) + " stalled and went silent"
                            : !behind.empty() ? NameRanks(behind) + " stalled"
                                              : "the network stalled, with all ranks present";
  return absl::StrFormat("%s: rank %d has waited %.0f s in collective %d, %s\n  %s", cause,
                         waiter - ranks_.begin(), waiter->latest.waited_seconds,
                         wait.waiting_in + 1, wait.waiting_description, kSlownessHint);
}

}  // namespace tessera
