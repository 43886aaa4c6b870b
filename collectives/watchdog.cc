#include "tessera/collectives/watchdog.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <exception>

#include "absl/strings/str_cat.h"
#include "tessera/collectives/world.h"

namespace tessera {
namespace {

constexpr std::chrono::milliseconds kReportPeriod(100);
constexpr std::chrono::milliseconds kClosingPeriod(1);
constexpr std::chrono::seconds kQuietPeriod(3);

[[noreturn]] void EndJob(const std::string& cause) {
  PrintError(cause);
  alarm(5);  // In case MPI itself is stuck.
  MPI_Abort(MPI_COMM_WORLD, kExitFailed);
  std::_Exit(kExitFailed);
}

bool Completed(MPI_Request& request) {
  int completed = 0;
  CheckMpi(MPI_Test(&request, &completed, MPI_STATUS_IGNORE), "the watchdog's MPI_Test");
  return completed != 0;
}

}  // namespace

Watchdog::Watchdog(MPI_Comm channel, int rank, int size, double timeout_seconds)
    : channel_(channel),
      rank_(rank),
      timeout_seconds_(timeout_seconds),
      matcher_(rank == 0 ? size : 0),
      thread_([this] {
        pthread_setname_np(pthread_self(), "watchdog");
        try {
          Run();
        } catch (const std::exception& error) {
          EndJob(absl::StrCat("rank ", rank_, ": ", error.what()));
        }
      }) {}

Watchdog::~Watchdog() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  wake_.notify_one();
  thread_.join();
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
      Receive();
      const auto cause = matcher_.Check(seconds, timeout_seconds_);
      if (cause && (now >= quiet_until || matcher_.finished())) EndJob(*cause);
      if (matcher_.finished()) return;
    } else {
      if (!std::exchange(sent_last, report.last)) Send(report);
      while (!outgoing_.empty() && Completed(outgoing_.front().request)) outgoing_.pop_front();
      if (sent_last && outgoing_.empty()) return;
      CheckForRankZero(report, seconds);
    }
  }
}

RankReport Watchdog::NextReport(double seconds) {
  const std::lock_guard lock(mutex_);
  RankReport report{.progress = log_.TakeProgress(), .last = closing_};
  if (!failure_.empty()) report.progress.error = failure_;
  const bool same_wait = waiting_in_ >= 0 && waiting_in_ == report.progress.waiting_in;
  waiting_in_ = report.progress.waiting_in;
  waited_seconds_ = same_wait ? waited_seconds_ + seconds : 0;
  report.waited_seconds = waited_seconds_;
  return report;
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
  const bool overdue = !progress.error.empty() || report.waited_seconds >= timeout_seconds_;
  overdue_seconds_ = overdue ? overdue_seconds_ + seconds : 0;
  // Lower ranks report sooner, so that one message appears rather than one from every rank.
  if (overdue_seconds_ < 1 + 2 * std::min(rank_, 5)) return;
  if (!progress.error.empty()) EndJob(absl::StrCat("rank ", rank_, ": ", progress.error));
  EndJob(absl::StrCat("rank 0 stalled and went silent: rank ", rank_, " has waited ",
                      static_cast<int64_t>(report.waited_seconds), " s in collective ",
                      progress.waiting_in + 1, ", ", progress.waiting_description));
}

}  // namespace tessera
