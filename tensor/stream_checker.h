#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "tessera/tensor/error.h"
#include "tessera/tensor/memory.h"
#include "tessera/tensor/observer.h"

namespace tessera {

class Device;

// Two operations touch the same bytes, one of them writes, and no wait orders them.
class RaceError : public Error {
 public:
  using Error::Error;
};

// A happens-before race checker. It keeps a vector clock for each stream and for the training
// thread, and the last accesses to every byte that the allocators manage. It looks at program order
// only, so it finds a race whether or not this run's timing triggers it.
//
// History is kept by allocator segment and offset, so it follows memory through free and reuse, and
// a free counts as a write on the compute stream. A race throws `RaceError` from the second
// operation, or, if that is a free, from the operation after it. A checker serves one device and
// its host.
class StreamChecker : public Observer {
 public:
  StreamChecker();

  void OnOperation(const Stream* stream, const char* name,
                   std::span<const Access> accesses) override;
  void OnRecord(const Stream& stream, const Event& event) override;
  void OnWait(const Stream* stream, const Event& event, const char* reason) override;
  void OnFree(const Storage& storage) override;

  // Throws the race that was detected at a free since the last operation, if any.
  void ThrowPendingRace();

 private:
  using Clock = std::vector<int64_t>;  // Indexed by actor: a stream or the training thread.
  struct Actor {
    std::string name;
    Clock clock;
  };
  struct Use {
    size_t actor = 0;
    int64_t tick = 0;
    const char* operation = "";
    Name scope;
    MemoryTag tag;
    bool writes = false;
  };
  // The last write to a range, and each actor's last read since.
  struct History {
    int64_t end = 0;
    std::vector<Use> uses;
  };
  using Shadow = std::map<int64_t, History>;  // Disjoint ranges of a segment, by their start.

  size_t ActorOf(const Stream* stream);
  void Check(const Stream* stream, const char* name, std::span<const Access> accesses);
  void Touch(const Access& access, const Use& use);
  void Compare(const Use& earlier, const Use& later);

  std::vector<Actor> actors_;
  std::map<const Stream*, size_t> actor_of_;
  std::map<std::pair<const Device*, int64_t>, Shadow> shadows_;
  std::string race_;
};

}  // namespace tessera
