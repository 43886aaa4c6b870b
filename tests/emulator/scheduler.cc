#include "tessera/tests/emulator/scheduler.h"

#include <omp.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "tessera/tests/emulator/backoff.h"
#include "tessera/tests/emulator/fault.h"
#include "tessera/tests/emulator/settings.h"

namespace tessera::emulator {
namespace {

// A host that submits nothing for this long may be waiting for a rank that waits for its
// collective.
constexpr std::chrono::milliseconds kPatience(2);

thread_local bool on_device_thread = false;

bool Reached(const Point& point) {
  return point.stream == nullptr || point.stream->finished >= point.position;
}

bool Wanted(const Point& point) {
  return point.stream == nullptr || point.stream->wanted >= point.position;
}

Point EndOf(Stream& stream) {
  return {stream.shared_from_this(), stream.submitted, stream.collectives};
}

}  // namespace

ScopedSchedule::ScopedSchedule(const Schedule& schedule) : previous_(Scheduler::Get().schedule()) {
  Scheduler::Get().SetSchedule(schedule);
}

ScopedSchedule::~ScopedSchedule() { Scheduler::Get().SetSchedule(previous_); }

Scheduler& Scheduler::Get() {
  // Never destroyed: a program may end while its GPU is stuck.
  static auto* const kScheduler = new Scheduler;
  return *kScheduler;
}

Scheduler::Scheduler() {
  Schedule schedule = Schedule::FromSeed(GetSettings().seed);
  schedule.queue_depth = GetSettings().queue_depth;
  SetSchedule(schedule);
  std::thread([this] { RunDevice(); }).detach();
}

Schedule Scheduler::schedule() {
  const Lock lock(mutex_);
  return schedule_;
}

void Scheduler::SetSchedule(const Schedule& schedule) {
  if (schedule.queue_depth < 1) Fault("the queue depth must be at least 1");
  const Lock lock(mutex_);
  schedule_ = schedule;
  launch_random_.seed(schedule.seed);
  host_random_.seed(launch_random_());
  device_random_.seed(launch_random_());
}

Schedule Scheduler::ScheduleForLaunch() {
  const Lock lock(mutex_);
  Schedule schedule = schedule_;
  schedule.seed = launch_random_();
  return schedule;
}

void Scheduler::Submit(Stream& stream, std::function<void()> work) {
  Lock lock(mutex_);
  Push(lock, stream, {}, [work = std::move(work)] {
    work();
    return true;
  });
}

Point Scheduler::SubmitCollective(Stream& stream, Step step) {
  Lock lock(mutex_);
  Push(lock, stream, {}, std::move(step));
  stream.collectives = last_collective_.collectives + 1;
  last_collective_ = EndOf(stream);
  wake_device_.notify_one();
  return last_collective_;
}

void Scheduler::Wait(Stream& stream, const Point& point) {
  Lock lock(mutex_);
  stream.collectives = std::max(stream.collectives, point.collectives);
  if (!Reached(point) && point.stream.get() != &stream) {
    Push(lock, stream, point, [] { return true; });
  }
}

Point Scheduler::End(Stream& stream) {
  const Lock lock(mutex_);
  return EndOf(stream);
}

bool Scheduler::Query(const Point& point) {
  Lock lock(mutex_);
  if (Reached(point)) {
    Await(lock, point);
    return true;
  }
  Want(point);
  lock.unlock();
  std::this_thread::yield();  // The caller may be spinning on the core that the device needs.
  return false;
}

void Scheduler::Synchronize(const Point& point) {
  Lock lock(mutex_);
  Await(lock, point);
}

void Scheduler::SynchronizeGpu(int gpu) {
  Lock lock(mutex_);
  std::vector<Point> ends;
  for (const auto& stream : busy_) {
    if (stream->gpu == gpu) ends.push_back(EndOf(*stream));
  }
  if (last_collective_.stream != nullptr && last_collective_.stream->gpu == gpu) {
    ends.push_back(last_collective_);
  }
  // All at once, or the streams would run in the order of this list.
  for (const Point& end : ends) Want(end);
  for (const Point& end : ends) Await(lock, end);
}

bool Scheduler::IsOrderedAfter(const Stream& stream, const Point& collective) {
  const Lock lock(mutex_);
  return std::max(stream.collectives, collectives_seen_by_host_) >= collective.collectives;
}

bool Scheduler::OnDeviceThread() { return on_device_thread; }

void Scheduler::Push(Lock& lock, Stream& stream, Point after, Step step) {
  while (stream.submitted - stream.finished >= schedule_.queue_depth) {
    // The host waits for one slot, but the device is asked for half the queue. Otherwise the two
    // threads would have to wake each other for every launch.
    Want({stream.shared_from_this(), stream.submitted - schedule_.queue_depth / 2});
    Await(lock, {stream.shared_from_this(), stream.submitted - schedule_.queue_depth + 1});
  }
  if (stream.queue.empty()) busy_.push_back(stream.shared_from_this());
  stream.queue.push_back({++operations_, std::move(after), std::move(step)});
  ++stream.submitted;
  if (schedule_.streams == StreamOrder::kEager ||
      (schedule_.streams == StreamOrder::kMixed && host_random_() % 8 == 0)) {
    Want(EndOf(stream));
  }
}

void Scheduler::Want(const Point& point) {
  if (Wanted(point)) return;
  point.stream->wanted = point.position;
  wake_device_.notify_one();
}

void Scheduler::Await(Lock& lock, const Point& point) {
  Want(point);
  while (!Reached(point)) {
    point.stream->alarm = std::min(point.stream->alarm, point.position);
    wake_host_.wait(lock);
  }
  collectives_seen_by_host_ = std::max(collectives_seen_by_host_, point.collectives);
}

void Scheduler::RunDevice() {
  on_device_thread = true;
  omp_set_num_threads(1);  // Ranks share the cores, so a GEMM gets just this thread.
  Lock lock(mutex_);
  while (true) {
    const std::shared_ptr<Stream> stream = PickStream();
    if (stream == nullptr) {
      Rest(lock);
      continue;
    }
    const Step& step = stream->queue.front().step;
    lock.unlock();
    const bool finished = step();
    lock.lock();
    stream->stalled = !finished;
    if (finished) Finish(*stream);
  }
}

std::shared_ptr<Stream> Scheduler::PickStream() {
  const auto is_wanted = [](const Stream& stream) { return stream.finished < stream.wanted; };
  // Work that a needed stream waits for is needed too, and no chain of waits is longer than this.
  for (size_t round = 1; round < busy_.size(); ++round) {
    for (const auto& stream : busy_) {
      if (is_wanted(*stream)) Want(stream->queue.front().after);
    }
  }
  const bool newest_first = schedule_.streams == StreamOrder::kMixed
                                ? device_random_() % 2 == 0
                                : schedule_.streams == StreamOrder::kLazy;
  std::shared_ptr<Stream> best;
  for (const auto& stream : busy_) {
    const Stream::Operation& next = stream->queue.front();
    if (!is_wanted(*stream) || stream->stalled || !Reached(next.after)) continue;
    if (best == nullptr || (next.serial > best->queue.front().serial) == newest_first)
      best = stream;
  }
  return best;
}

void Scheduler::Finish(Stream& stream) {
  fruitless_polls_ = 0;
  stream.queue.pop_front();
  if (stream.queue.empty()) std::erase(busy_, stream.shared_from_this());
  if (++stream.finished >= stream.alarm) {
    stream.alarm = std::numeric_limits<int64_t>::max();
    wake_host_.notify_all();
  }
}

void Scheduler::Rest(Lock& lock) {
  bool stalled = false;
  for (const auto& stream : busy_) stalled |= std::exchange(stream->stalled, false);
  if (stalled) {
    const int64_t polls = ++fruitless_polls_;
    lock.unlock();
    BackOff(polls);
    lock.lock();
  } else if (Wanted(last_collective_)) {
    wake_device_.wait(lock);
  } else {
    const int64_t before = operations_;
    const bool timed_out = wake_device_.wait_for(lock, kPatience) == std::cv_status::timeout;
    if (timed_out && operations_ == before) Want(last_collective_);
  }
}

}  // namespace tessera::emulator
