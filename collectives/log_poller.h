#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "tessera/collectives/collective_log.h"

namespace tessera {

// Reads a log for the watchdog, on a thread of its own. Reading takes the log's lock and queries
// CUDA and NCCL, and any of these can block for as long as another thread is stuck in the driver.
class LogPoller {
 public:
  explicit LogPoller(CollectiveLog& log);
  // Waits for a reading that is under way.
  ~LogPoller();

  // Starts a reading, unless one is outstanding, and waits briefly. A late reading is returned by
  // a later call.
  std::optional<CollectiveLog::Progress> Poll();

 private:
  void Run();

  CollectiveLog& log_;
  std::mutex mutex_;  // Never held while the log is read.
  std::condition_variable changed_;
  bool asked_ = false;
  bool closing_ = false;
  std::optional<CollectiveLog::Progress> answer_;
  std::thread thread_;
};

}  // namespace tessera
