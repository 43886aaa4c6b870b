#include "tessera/tensor/stream_checker.h"

#include <algorithm>
#include <iterator>

#include "tessera/tensor/device.h"
#include "tessera/tensor/storage.h"

namespace tessera {
namespace {

constexpr size_t kTrainingThread = 0;
constexpr const char* kFreeOperation = "the free";

void Join(std::vector<int64_t>& clock, const std::vector<int64_t>& other) {
  if (clock.size() < other.size()) clock.resize(other.size());
  for (size_t i = 0; i < other.size(); ++i) clock[i] = std::max(clock[i], other[i]);
}

// Makes `position` a boundary between ranges.
template <typename Shadow>
void SplitAt(Shadow& shadow, int64_t position) {
  const auto after = shadow.lower_bound(position);
  if (after == shadow.begin()) return;
  auto& before = std::prev(after)->second;
  if (before.end <= position) return;
  shadow.emplace_hint(after, position, before);
  before.end = position;
}

}  // namespace

StreamChecker::StreamChecker() : actors_{{.name = "the training thread", .clock = {0}}} {}

void StreamChecker::OnOperation(const Stream* stream, const char* name,
                                std::span<const Access> accesses) {
  Check(stream, name, accesses);
  ThrowPendingRace();
}

void StreamChecker::OnRecord(const Stream& stream, const Event& event) {
  internal::ClockOf(event) = actors_[ActorOf(&stream)].clock;
}

void StreamChecker::OnWait(const Stream* stream, const Event& event, const char* /*reason*/) {
  Join(actors_[ActorOf(stream)].clock, internal::ClockOf(event));
}

void StreamChecker::OnFree(const Storage& storage) {
  const Access whole{
      .storage = &storage, .bytes = internal::BlockOf(storage).bytes, .writes = true};
  Check(&storage.device().compute(), kFreeOperation, {&whole, 1});
}

void StreamChecker::ThrowPendingRace() {
  if (race_.empty()) return;
  const NameScope unnamed(nullptr);  // The report has both scopes already.
  throw RaceError(std::exchange(race_, {}));
}

size_t StreamChecker::ActorOf(const Stream* stream) {
  if (stream == nullptr) return kTrainingThread;
  // A new stream at a destroyed one's address continues its clock. That is sound, because a stream
  // drains when it is destroyed.
  const auto [entry, is_new] = actor_of_.try_emplace(stream, actors_.size());
  if (is_new) actors_.push_back({.clock = Clock(actors_.size() + 1)});
  Actor& actor = actors_[entry->second];
  if (!actor.name.ends_with(stream->name())) actor.name = "stream " + stream->name();
  // Whatever the training thread has done or waited for precedes the work that it queues now.
  Join(actor.clock, actors_[kTrainingThread].clock);
  return entry->second;
}

void StreamChecker::Check(const Stream* stream, const char* name,
                          std::span<const Access> accesses) {
  const size_t actor = ActorOf(stream);
  const int64_t tick = ++actors_[actor].clock[actor];
  for (const Access& access : accesses) {
    if (access.bytes == 0) continue;
    Touch(access, {.actor = actor,
                   .tick = tick,
                   .operation = name,
                   .scope = NameScope::Current(),
                   .tag = access.storage->tag(),
                   .writes = access.writes});
  }
}

void StreamChecker::Touch(const Access& access, const Use& use) {
  const internal::AllocatorBlock& block = internal::BlockOf(*access.storage);
  Shadow& shadow = shadows_[{&access.storage->device(), block.segment}];
  const int64_t begin = block.offset + access.offset;
  const int64_t end = begin + access.bytes;
  SplitAt(shadow, begin);
  SplitAt(shadow, end);

  auto range = shadow.lower_bound(begin);
  for (int64_t position = begin; position < end; position = (range++)->second.end) {
    if (range == shadow.end() || range->first > position) {
      const int64_t gap_end = range == shadow.end() ? end : std::min(end, range->first);
      range = shadow.emplace_hint(range, position, History{.end = gap_end});
    }
    std::vector<Use>& uses = range->second.uses;
    for (const Use& earlier : uses) Compare(earlier, use);
    std::erase_if(uses, [&](const Use& old) { return !old.writes && old.actor == use.actor; });
    uses.push_back(use);
  }
  if (use.writes) {
    shadow.erase(shadow.lower_bound(begin), range);
    shadow.emplace(begin, History{.end = end, .uses = {use}});
  }
}

void StreamChecker::Compare(const Use& earlier, const Use& later) {
  const Clock& known = actors_[later.actor].clock;
  const bool ordered = earlier.actor < known.size() && earlier.tick <= known[earlier.actor];
  if (ordered || !(earlier.writes || later.writes) || !race_.empty()) return;

  const auto describe = [this](const Use& use) {
    const char* verb = use.operation == kFreeOperation ? "returns to the allocator"
                       : use.writes                    ? "writes"
                                                       : "reads";
    return absl::StrCat(use.operation, use.scope ? absl::StrCat(" in ", *use.scope) : "", ", on ",
                        actors_[use.actor].name, ", ", verb, " ", use.tag.ToString());
  };
  race_ = absl::StrCat("stream race: no wait orders these two uses of the same memory",
                       "\n  first:  ", describe(earlier), "\n  second: ", describe(later),
                       "\n  Record an event after the first, and wait for it before the second.");
}

}  // namespace tessera
