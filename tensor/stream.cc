#include "tessera/tensor/stream.h"

#include <exception>
#include <utility>

#include "tessera/tensor/device.h"

namespace tessera {

void Event::Synchronize(const char* reason) const {
  if (state_ == nullptr) return;
  Timeline& timeline = *state_->timeline;
  if (timeline.synchronized < state_->position) {
    state_->marker->Synchronize();
    timeline.synchronized = state_->position;
  }
  if (const auto observer = timeline.observer.lock()) observer->OnWait(nullptr, *this, reason);
}

Stream::Stream(Device& device, std::string name, StreamRole role)
    : device_(device),
      name_(std::move(name)),
      queue_(device.backend().NewQueue(name_, role)),
      timeline_(std::make_shared<Event::Timeline>()) {
  timeline_->observer = device.observer();
}

Stream::~Stream() { Drain("the stream is destroyed"); }

Event Stream::Record() {
  Event event;
  event.state_ = std::make_shared<Event::State>();
  event.state_->marker = queue_->Record();
  event.state_->timeline = timeline_;
  event.state_->position = ++timeline_->recorded;
  if (const auto& observer = device_.observer()) observer->OnRecord(*this, event);
  return event;
}

void Stream::Wait(const Event& event, const char* reason) {
  if (!event || event.state_->timeline == timeline_) return;
  if (const auto& observer = device_.observer()) observer->OnWait(this, event, reason);
  queue_->Wait(event.state_->marker);
}

void Stream::Drain(const char* reason) noexcept {
  try {
    Synchronize(reason);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): every other wait reports it.
  }
}

}  // namespace tessera
