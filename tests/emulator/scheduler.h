// Streams as queues, and the one thread that runs them for all of the process's GPUs.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <limits>
#include <memory>
#include <mutex>
#include <random>
#include <vector>

#include "tessera/tests/emulator/emulator.h"

namespace tessera::emulator {

struct Stream;

// The end of a stream's first `position` operations. Without a stream it has always been reached.
struct Point {
  std::shared_ptr<Stream> stream;
  int64_t position = 0;
  int64_t collectives = 0;  // How many of the process's collectives are sure to precede it.
};

// Says whether it has finished. One that waits for other ranks returns false and is called again.
using Step = std::function<bool()>;

// All but `gpu` belongs to the scheduler.
struct Stream : std::enable_shared_from_this<Stream> {
  struct Operation {
    int64_t serial = 0;
    Point after;
    Step step;
  };

  explicit Stream(int gpu) : gpu(gpu) {}

  const int gpu;
  std::deque<Operation> queue;
  int64_t submitted = 0;
  int64_t wanted = 0;  // Operations beyond this many are deferred.
  int64_t finished = 0;
  int64_t alarm = std::numeric_limits<int64_t>::max();  // Where a host thread must be woken.
  int64_t collectives = 0;
  bool stalled = false;  // Its first operation was just found to be waiting for other ranks.
};

// Any thread may call it. No lock is held while work runs, so a query never waits for any.
class Scheduler {
 public:
  static Scheduler& Get();

  Schedule schedule();
  void SetSchedule(const Schedule& schedule);
  // The same, with a seed of its own for each launch.
  Schedule ScheduleForLaunch();

  void Submit(Stream& stream, std::function<void()> work);
  // Other ranks may need a collective although this one does not, so it is not deferred forever.
  Point SubmitCollective(Stream& stream, Step step);
  void Wait(Stream& stream, const Point& point);
  Point End(Stream& stream);

  // Both make the work before `point` run.
  bool Query(const Point& point);
  void Synchronize(const Point& point);
  void SynchronizeGpu(int gpu);

  // Whether the program has made sure that `collective` ends before what `stream` is given next.
  bool IsOrderedAfter(const Stream& stream, const Point& collective);

  static bool OnDeviceThread();

 private:
  using Lock = std::unique_lock<std::mutex>;

  Scheduler();

  void Push(Lock& lock, Stream& stream, Point after, Step step);
  void Want(const Point& point);
  void Await(Lock& lock, const Point& point);

  [[noreturn]] void RunDevice();
  std::shared_ptr<Stream> PickStream();
  void Finish(Stream& stream);
  void Rest(Lock& lock);

  std::mutex mutex_;
  std::condition_variable wake_device_;
  std::condition_variable wake_host_;
  Schedule schedule_;
  // Separate, so that the order of threads does not depend on how fast the device happens to be.
  std::mt19937_64 launch_random_;
  std::mt19937_64 host_random_;
  std::mt19937_64 device_random_;
  std::vector<std::shared_ptr<Stream>> busy_;  // The streams whose queues are not empty.
  int64_t operations_ = 0;
  int64_t fruitless_polls_ = 0;
  Point last_collective_;
  int64_t collectives_seen_by_host_ = 0;
};

}  // namespace tessera::emulator
