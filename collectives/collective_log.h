#pragma once

#include <cstdint>
#include <deque>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "tessera/collectives/transport.h"
#include "tessera/tensor/stream.h"

namespace tessera {

// This rank's collectives in program order, which is the same on all ranks of a correct job. The
// training thread writes it and the watchdog's `LogPoller` reads it.
class CollectiveLog {
 public:
  struct Progress {
    std::vector<std::string> issued;  // The collectives issued since the last call.
    int64_t started = 0;              // All before this number have begun on this rank.
    int64_t waiting_in = -1;          // The oldest one that has begun and not ended, if any.
    std::string waiting_description;
    std::string error;  // A transport's asynchronous error, if any.
  };

  // Bracket the call that issues a collective, which may block: NCCL connects on first use. For a
  // collective on a stream, pass the events recorded before and after it.
  void Enter(std::string description, Event start = {});
  void Leave(Event end = {});
  // Drops the events of collectives that have ended.
  void Prune();

  void Watch(Transport& transport);
  void Unwatch(Transport& transport);
  size_t transports() const { return transports_.size(); }

  Progress TakeProgress();

 private:
  struct Entry {
    std::string description;
    Event start;
    Event end;
    bool blocking = false;
    bool ended = false;
  };

  std::mutex mutex_;
  std::deque<Entry> entries_;
  int64_t first_number_ = 0;
  std::vector<std::string> unreported_;
  std::set<Transport*> transports_;
};

}  // namespace tessera
