#include "tessera/collectives/collective_log.h"

#include <utility>

namespace tessera {

std::string CollectiveLog::Call::Describe() const {
  return sizes.empty() ? name : name + " (" + sizes + ")";
}

void CollectiveLog::Enter(Call call, Event start) {
  const std::lock_guard lock(mutex_);
  // The watchdog only marks what has ended. Events are destroyed here, on the training thread,
  // which in turn never polls them during a step.
  for (; !entries_.empty() && entries_.front().ended; ++first_number_) entries_.pop_front();
  entries_.push_back({.description = call.Describe(), .start = std::move(start), .blocking = true});
  unreported_.push_back(std::move(call));
}

void CollectiveLog::Leave(Event end) {
  const std::lock_guard lock(mutex_);
  entries_.back().end = std::move(end);
  entries_.back().blocking = false;
}

void CollectiveLog::Prune() {
  const std::lock_guard lock(mutex_);
  for (; !entries_.empty() && entries_.front().end.Done(); ++first_number_) entries_.pop_front();
}

void CollectiveLog::Watch(Transport& transport) {
  const std::lock_guard lock(mutex_);
  transports_.insert(&transport);
}

void CollectiveLog::Unwatch(Transport& transport) {
  const std::lock_guard lock(mutex_);
  transports_.erase(&transport);
}

CollectiveLog::Progress CollectiveLog::TakeProgress() {
  const std::lock_guard lock(mutex_);
  Progress progress{.issued = std::exchange(unreported_, {}), .started = first_number_};
  for (Entry& entry : entries_) {
    if (!entry.ended && !entry.start.Done()) break;
    entry.ended = entry.ended || (!entry.blocking && entry.end.Done());
    if (!entry.ended && progress.waiting_in < 0) {
      progress.waiting_in = progress.started;
      progress.waiting_description = entry.description;
    }
    ++progress.started;
  }
  for (Transport* transport : transports_) {
    if (progress.error.empty()) progress.error = transport->PollError();
  }
  return progress;
}

}  // namespace tessera
