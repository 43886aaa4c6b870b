#include "tessera/collectives/watchdog.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tessera/collectives/end_job.h"
#include "tessera/tensor/cuda/driver_call.h"

namespace tessera {
namespace {

constexpr std::chrono::milliseconds kReportPeriod(100);
constexpr std::chrono::milliseconds kClosingPeriod(1);
constexpr std::chrono::seconds kQuietPeriod(3);

// Lower ranks report sooner, so that one message appears rather than one from every rank.
double TurnOf(int rank) { return 2 * std::min(rank, 5); }

bool Completed(MPI_Request& request) {
  int completed = 0;
  CheckMpi(MPI_Test(&request, &completed, MPI_STATUS_IGNORE), "the watchdog's MPI_Test");
  return completed != 0;
}

}  // namespace

Watchdog::Watchdog(MPI_Comm channel, int rank, int size, double timeout_seconds)
    : channel_(channel),
      rank_(rank),
      size_(size),
      timeout_seconds_(timeout_seconds),
      matcher_(rank == 0 ? size : 0),
      thread_([this] {
        pthread_setname_np(pthread_self(), "watchdog");
        try {
          if (size_ > 1) poller_.emplace(log_);
          Run();
          poller_.reset();
        } catch (const std::exception& error) {
          EndJob(absl::StrCat("rank ", rank_, ": ", error.what()), size_ > 1);
        }
      }) {
  if (size_ > 1) backstop_ = std::thread([this] { RunBackstop(); });
}

Watchdog::~Watchdog() {
  const auto stop = [this](bool& flag, std::thread& thread) {
    {
      const std::lock_guard lock(mutex_);
      flag = true;
    }
    wake_.notify_all();
    if (thread.joinable()) thread.join();
  };
  stop(closing_, thread_);
  stop(closed_, backstop_);
}

void Watchdog::Fail(const std::string& cause) {
  {
    const std::lock_guard lock(mutex_);
    failure_ = cause.empty() ? "unknown error" : cause;
  }
  while (true) pause();
}

void Watchdog::Run() {
  using Clock = std::chrono::steady_clock;
  bool sent_last = false;
  Clock::time_point quiet_until;
  for (Clock::time_point before = Clock::now();;) {
    {
      std::unique_lock lock(mutex_);
      wake_.wait_for(lock, closing_ ? kClosingPeriod : kReportPeriod);
      ++rounds_;
    }
    // A job that was suspended as a whole has not stalled, so one round counts for a second at
    // most.
    const Clock::time_point now = Clock::now();
    const double seconds = std::min(std::chrono::duration<double>(now - before).count(), 1.0);
    before = now;
    // After being suspended itself, rank 0 reports nothing for a while. The reports that it finds
    // are stale, and it may have been resumed only to be killed, after another rank has ended the
    // job.
    if (seconds == 1.0) quiet_until = now + kQuietPeriod;

    const RankReport report = NextReport(seconds);
    if (rank_ == 0) {
      matcher_.AddReport(0, report);
      if (size_ > 1) Receive();
      const auto cause = matcher_.Check(seconds, timeout_seconds_);
      if (cause && (now >= quiet_until || matcher_.finished())) EndJob(*cause, size_ > 1);
      if (matcher_.finished()) return;
    } else {
      if (!std::exchange(sent_last, report.last)) Send(report);
      while (!outgoing_.empty() && Completed(outgoing_.front().request)) outgoing_.pop_front();
      if (sent_last && outgoing_.empty()) return;
      CheckForRankZero(report, seconds);
    }
  }
}

// It counts its own wake-ups, so time that the job spends suspended is left out.
void Watchdog::RunBackstop() {
  constexpr double kGraceSeconds = 5;
  pthread_setname_np(pthread_self(), "backstop");
  std::unique_lock lock(mutex_);
  for (int64_t seconds = 0; seconds < timeout_seconds_ + kGraceSeconds + TurnOf(rank_);) {
    const int64_t rounds = rounds_;
    if (wake_.wait_for(lock, std::chrono::seconds(1), [this] { return closed_; })) return;
    seconds = rounds_ == rounds ? seconds + 1 : 0;
  }
  EndJob(absl::StrCat("rank ", rank_, " stalled: its watchdog is blocked inside MPI",
                      failure_.empty() ? "" : ", after this failure: ", failure_),
         /*has_other_ranks=*/true);
}

RankReport Watchdog::NextReport(double seconds) {
  std::unique_lock lock(mutex_);
  const bool closing = closing_;
  const std::string failure = failure_;
  lock.unlock();

  const std::optional reading = poller_ ? poller_->Poll() : CollectiveLog::Progress();
  RankReport report{.progress = reading.value_or(progress_)};
  const bool advanced = report.progress.started != progress_.started;
  const bool same_wait =
      progress_.waiting_in >= 0 && progress_.waiting_in == report.progress.waiting_in;
  progress_ = report.progress;
  progress_.issued.clear();

  report.waited_seconds = waited_seconds_ = same_wait ? waited_seconds_ + seconds : 0;
  unanswered_seconds_ = reading ? 0 : unanswered_seconds_ + seconds;
  TimeBlockedCalls(report, advanced, seconds);
  if (!failure.empty()) report.progress.error = failure;
  // The first may be a late one, from before the last collective.
  if (closing && reading) ++readings_while_closing_;
  report.last = readings_while_closing_ >= 2;
  return report;
}

// A GPU that hangs between collectives leaves no rank waiting in one, if it is the only GPU or all
// do so. A call that blocks while its rank is in a collective is left to that collective's clock,
// since another rank is the likelier cause.
void Watchdog::TimeBlockedCalls(RankReport& report, bool advanced, double seconds) {
  const cuda::DriverCall::State calls = cuda::DriverCall::Current();
  const bool returned = std::exchange(returned_calls_, calls.returned) != calls.returned;
  const bool blocked =
      calls.action != nullptr && !returned && !advanced && report.progress.waiting_in < 0;
  in_call_seconds_ = blocked ? in_call_seconds_ + seconds : 0;
  report.blocked_seconds = std::max(in_call_seconds_, unanswered_seconds_);
  report.blocked_action = in_call_seconds_ > unanswered_seconds_ ? calls.action : "answer a query";
}

void Watchdog::Send(const RankReport& report) {
  Message& message = outgoing_.emplace_back(Message{.bytes = report.Encode()});
  CheckMpi(MPI_Isend(message.bytes.data(), static_cast<int>(message.bytes.size()), MPI_BYTE, 0, 0,
                     channel_, &message.request),
           "the watchdog's MPI_Isend");
}

// Nothing here blocks: the sender of a half-delivered message may be the rank that has stalled.
void Watchdog::Receive() {
  // A probe that finds nothing may still advance MPI's progress engine, so stop after two misses.
  for (int misses = 0; misses < 2;) {
    int found = 0;
    MPI_Message handle = MPI_MESSAGE_NULL;
    MPI_Status status;
    CheckMpi(MPI_Improbe(MPI_ANY_SOURCE, 0, channel_, &found, &handle, &status),
             "the watchdog's MPI_Improbe");
    misses = found != 0 ? 0 : misses + 1;
    if (found == 0) continue;
    int bytes = 0;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    Message& message = incoming_[status.MPI_SOURCE].emplace_back();
    message.bytes.resize(bytes);
    CheckMpi(MPI_Imrecv(message.bytes.data(), bytes, MPI_BYTE, &handle, &message.request),
             "the watchdog's MPI_Imrecv");
  }
  for (auto& [source, messages] : incoming_) {
    for (; !messages.empty() && Completed(messages.front().request); messages.pop_front()) {
      matcher_.AddReport(source, RankReport::Decode(messages.front().bytes));
    }
  }
}

void Watchdog::CheckForRankZero(const RankReport& report, double seconds) {
  const CollectiveLog::Progress& progress = report.progress;
  const bool blocked = report.blocked_seconds >= timeout_seconds_;
  const bool overdue =
      !progress.error.empty() || blocked || report.waited_seconds >= timeout_seconds_;
  overdue_seconds_ = overdue ? overdue_seconds_ + seconds : 0;
  if (overdue_seconds_ < 1 + TurnOf(rank_)) return;
  std::string cause;
  if (!progress.error.empty()) {
    cause = absl::StrCat("rank ", rank_, ": ", progress.error);
  } else if (blocked) {
    cause = absl::StrCat("rank ", rank_, " ", report.DescribeBlockedCall());
  } else {
    cause = absl::StrCat("rank 0 stalled and went silent: rank ", rank_, " has waited ",
                         static_cast<int64_t>(report.waited_seconds), " s in collective ",
                         progress.waiting_in + 1, ", ", progress.waiting_description);
  }
  EndJob(cause, /*has_other_ranks=*/true);
}

}  // namespace tessera
