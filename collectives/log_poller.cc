#include "tessera/collectives/log_poller.h"

#include <pthread.h>

#include <chrono>
#include <exception>
#include <utility>

namespace tessera {

LogPoller::LogPoller(CollectiveLog& log) : log_(log), thread_([this] { Run(); }) {}

LogPoller::~LogPoller() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

std::optional<CollectiveLog::Progress> LogPoller::Poll() {
  std::unique_lock lock(mutex_);
  if (!answer_) {
    asked_ = true;
    changed_.notify_all();
    changed_.wait_for(lock, std::chrono::milliseconds(50), [this] { return answer_.has_value(); });
  }
  return std::exchange(answer_, std::nullopt);
}

void LogPoller::Run() {
  pthread_setname_np(pthread_self(), "log poller");
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return asked_ || closing_; });
    if (closing_) return;
    lock.unlock();
    CollectiveLog::Progress progress;
    try {
      progress = log_.TakeProgress();
    } catch (const std::exception& error) {
      progress.error = error.what();
    }
    lock.lock();
    asked_ = false;
    answer_ = std::move(progress);
    changed_.notify_all();
  }
}

}  // namespace tessera
