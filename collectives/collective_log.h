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

// This rank's collectives on all streams, in program order, which is the same on all ranks of a
// correct job. The training thread writes it and the watchdog's `LogPoller` reads it.
class CollectiveLog {
 public:
  struct Call {
    std::string name;    // The same on all ranks.
    std::string sizes;   // The same on the ranks of one process group.
    int first_rank = 0;  // Of the process group, in the world. It tells the groups apart.

    std::string Describe() const;
  };

  struct Progress {
    std::vector<Call> issued;  // The collectives issued since the last call.
    int64_t started = 0;       // All before this number have begun on this rank.
    // The oldest of those that has not ended, if any. Later ones, on other streams, may have ended
    // or may be waiting for it.
    int64_t waiting_in = -1;
    std::string waiting_description;
    std::string error;  // A transport's asynchronous error, if any.
  };

  // Bracket the call that issues a collective, which may block: NCCL connects on first use. For a
  // collective on a stream, pass the events recorded before and after it.
  void Enter(Call call, Event start = {});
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
  std::vector<Call> unreported_;
  std::set<Transport*> transports_;
};

}  // namespace tessera
