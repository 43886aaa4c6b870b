#include "tessera/tensor/stream.h"

#include <chrono>
#include <exception>
#include <utility>

#include "tessera/tensor/backend.h"
#include "tessera/tensor/device.h"

namespace tessera {

double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

bool Event::Done() const { return state_ == nullptr || state_->marker->Done(); }

void Event::Synchronize(const char* reason) const {
  if (state_ == nullptr) return;
  Timeline& timeline = *state_->timeline;
  if (timeline.synchronized < state_->position) {
    state_->marker->Synchronize();
    timeline.synchronized = state_->position;
  }
  if (const auto observers = timeline.observers.lock()) {
    for (const auto& observer : *observers) observer->OnWait(nullptr, *this, reason);
  }
}

Stream::Stream(Device& device, std::string name, StreamRole role)
    : device_(device),
      name_(std::move(name)),
      queue_(internal::BackendOf(device).NewQueue(name_, role)),
      timeline_(std::make_shared<Event::Timeline>()) {
  timeline_->observers = device.observers_;
}

Stream::~Stream() { Drain("the stream is destroyed"); }

Event Stream::Record() {
  Event event;
  event.state_ = std::make_shared<Event::State>();
  event.state_->marker = queue_->Record();
  event.state_->timeline = timeline_;
  event.state_->position = ++timeline_->recorded;
  for (const auto& observer : device_.observers()) observer->OnRecord(*this, event);
  return event;
}

void Stream::Wait(const Event& event, const char* reason) {
  if (!event || event.state_->timeline == timeline_) return;
  for (const auto& observer : device_.observers()) observer->OnWait(this, event, reason);
  queue_->Wait(event.state_->marker);
}

Stamp Stream::TakeStamp() const { return queue_->TakeStamp(); }

void Stream::Drain(const char* reason) noexcept {
  try {
    Synchronize(reason);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): every other wait reports it.
  }
}

std::vector<int64_t>& internal::ClockOf(const Event& event) { return event.state_->clock; }

}  // namespace tessera
