#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "tessera/collectives/collective_log.h"
#include "tessera/collectives/collective_matcher.h"
#include "tessera/collectives/log_poller.h"
#include "tessera/collectives/mpi_support.h"

namespace tessera {

// A thread on every rank that reports its log to rank 0, where a `CollectiveMatcher` compares all
// of them. When ranks disagree, stall or fail, rank 0 prints the cause once and ends the job with
// status 1. If it is rank 0 that no longer answers, another rank does so a few seconds later.
//
// That thread never calls CUDA or NCCL, and takes no lock that is held across such a call. It does
// call MPI, which may itself use CUDA, so a backstop thread ends the job if its rounds cease.
class Watchdog {
 public:
  // A job of one rank needs no `channel`, and only its calls into CUDA are watched.
  Watchdog(MPI_Comm channel, int rank, int size, double timeout_seconds);
  // On rank 0, waits until the logs of all ranks have been compared to their ends.
  ~Watchdog();

  CollectiveLog& log() { return log_; }
  void set_timeout(double seconds) { timeout_seconds_ = seconds; }

  // Ends the job with this rank's cause.
  [[noreturn]] void Fail(const std::string& cause);

 private:
  struct Message {
    std::string bytes;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  void Run();
  void RunBackstop();
  RankReport NextReport(double seconds);
  void TimeBlockedCalls(RankReport& report, bool advanced, double seconds);
  void Send(const RankReport& report);
  void Receive();
  void CheckForRankZero(const RankReport& report, double seconds);

  MPI_Comm channel_;
  int rank_;
  int size_;
  std::atomic<double> timeout_seconds_;
  CollectiveLog log_;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::string failure_;
  bool closing_ = false;
  bool closed_ = false;
  int64_t rounds_ = 0;

  // The watchdog's thread alone touches these.
  std::optional<LogPoller> poller_;
  CollectiveMatcher matcher_;
  std::deque<Message> outgoing_;
  std::map<int, std::deque<Message>> incoming_;
  CollectiveLog::Progress progress_;  // The latest reading, less what it had issued.
  int readings_while_closing_ = 0;
  int64_t returned_calls_ = 0;
  double unanswered_seconds_ = 0;
  double in_call_seconds_ = 0;
  double waited_seconds_ = 0;
  double overdue_seconds_ = 0;

  std::thread thread_;
  std::thread backstop_;
};

}  // namespace tessera
