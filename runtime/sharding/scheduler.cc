#include "tessera/runtime/sharding/scheduler.h"

#include <algorithm>
#include <exception>
#include <utility>

namespace tessera {
namespace {

void ReleaseUnlessWanted(ShardUnit& unit) {
  if (!unit.wanted()) unit.ForWeights(&GroupWeights::Release);
}

}  // namespace

// Shared by the autograd graphs for whose backward units are kept unsharded. If all those graphs
// are destroyed without a backward, it reshards the units.
class Scheduler::Hold {
 public:
  explicit Hold(std::weak_ptr<Scheduler*> scheduler) : scheduler_(std::move(scheduler)) {}
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;

  ~Hold() {
    const auto alive = scheduler_.lock();
    if (alive == nullptr) return;
    Scheduler& scheduler = **alive;
    for (ShardUnit& unit : scheduler.units_) unit.kept_for_backward = false;
    try {
      if (!scheduler.in_forward_or_backward()) scheduler.ReleaseUnwanted();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next wait reports it.
    }
  }

 private:
  std::weak_ptr<Scheduler*> scheduler_;
};

void Scheduler::OpenCall(ShardUnit& unit) {
  ++unit.active_calls;
  ++depth_;
}

void Scheduler::PreForward(ShardUnit& unit) {
  // A forward call during backward is activation recomputation. It must not disturb backward's
  // prefetching.
  if (in_backward()) {
    unit.ForWeights(&GroupWeights::StartAllGather);
    unit.ForWeights(&GroupWeights::FinishAllGather);
    return;
  }
  if (depth_ == 1) {
    expected_ = unit.forward_order;
    actual_.clear();
    position_ = 0;
  }
  ++unit.calls_in_forward;
  UnshardAndPrefetch(unit, GuessNext(unit), unit.forward_prefetch);
}

ShardUnit* Scheduler::GuessNext(ShardUnit& unit) {
  if (actual_.empty() || actual_.back() != &unit) {
    actual_.push_back(&unit);
    const auto found = std::find(expected_.begin() + position_, expected_.end(), &unit);
    if (found != expected_.end()) position_ = found - expected_.begin() + 1;
  }
  return position_ < expected_.size() ? expected_[position_] : nullptr;
}

void Scheduler::UnshardAndPrefetch(ShardUnit& unit, ShardUnit* next,
                                   const std::optional<std::vector<ShardUnit*>>& list) {
  if (list) next = nullptr;
  // Reshard a mispredicted prefetch first, so that it never adds to peak memory.
  if (ShardUnit* guess = std::exchange(guess_, next); guess != nullptr && guess != next) {
    ReleaseUnlessWanted(*guess);
  }
  unit.kept_until_next_use = false;
  unit.ForWeights(&GroupWeights::StartAllGather);
  if (next != nullptr) next->ForWeights(&GroupWeights::StartAllGather);
  if (list) {
    for (ShardUnit* listed : *list) listed->ForWeights(&GroupWeights::StartAllGather);
  }
  unit.ForWeights(&GroupWeights::FinishAllGather);
}

void Scheduler::PostForward(ShardUnit& unit, const ForwardEnd& end) {
  --unit.active_calls;
  --depth_;
  if (in_backward()) return ReleaseUnlessWanted(unit);
  if (!end.failed && unit.active_calls == 0) LeaveForward(unit, end);
  if (depth_ == 0) EndForward(unit, end);
}

void Scheduler::LeaveForward(ShardUnit& unit, const ForwardEnd& end) {
  if (unit.calls_in_forward % unit.members.size() != 0 && depth_ > 0)
    return;  // More members to come.
  const Reshard policy =
      end.kept_for_backward == nullptr ? Reshard::kYes : unit.options.reshard_after_forward;
  if (policy == Reshard::kNo || (policy == Reshard::kAuto && unit.is_root)) {
    KeepForBackward(unit, end);
  } else if (policy == Reshard::kToNeighbours) {
    unit.ForWeights(
        [&](GroupWeights& weights) { weights.ReleaseToNeighbours(unit.options.neighbours); });
    KeepForBackward(unit, end);
  } else if (policy == Reshard::kAuto && depth_ > 0 && guess_ == nullptr &&
             position_ == expected_.size()) {
    guess_ = &unit;  // Forward is expected to end here, and backward to begin here.
  } else {
    ReleaseUnlessWanted(unit);
  }
}

void Scheduler::KeepForBackward(ShardUnit& unit, const ForwardEnd& end) {
  std::shared_ptr<Hold> hold = hold_.lock();
  if (hold == nullptr) hold_ = hold = std::make_shared<Hold>(self_);
  end.kept_for_backward->push_back(std::move(hold));
  unit.kept_for_backward = true;
}

void Scheduler::EndForward(ShardUnit& outermost, const ForwardEnd& end) {
  if (!end.failed) {
    outermost.forward_order = actual_;
    if (end.kept_for_backward != nullptr && guess_ == actual_.back()) KeepForBackward(*guess_, end);
  }
  for (ShardUnit& unit : units_) unit.calls_in_forward = 0;
  ReleaseUnwanted();
}

void Scheduler::PlanBackward(ShardUnit& unit) {
  if (!in_backward()) {
    position_ = 0;
    for (ShardUnit& each : units_) each.ForGradients([](auto& g) { g.set_accepting(true); });
  }
  plan_.push_back(&unit);
}

void Scheduler::PreBackward(ShardUnit& unit) {
  ++unit.active_calls;
  ++position_;
  const auto next = std::find_if(plan_.begin() + position_, plan_.end(),
                                 [&](const ShardUnit* other) { return other != &unit; });
  UnshardAndPrefetch(unit, next != plan_.end() ? *next : nullptr, unit.backward_prefetch);
}

void Scheduler::PostBackward(ShardUnit& unit) {
  const auto rest = std::span(plan_).subspan(position_);
  if (--unit.active_calls > 0 || (!rest.empty() && rest.front() == &unit)) return;
  const bool returns = std::ranges::find(rest, &unit) != rest.end();
  if (!returns) unit.kept_for_backward = false;
  unit.kept_until_next_use = !unit.reshard_after_backward;
  ReleaseUnlessWanted(unit);
  unit.ForGradients([&](GroupGradients& gradients) {
    gradients.MarkVisited();
    // A reproducible sum takes a micro-batch's gradient as one term, so it waits for the last call.
    if (!(reproducible_ && returns)) gradients.Reduce(sync_);
  });
}

void Scheduler::EndBackward(bool failed) {
  for (ShardUnit& unit : units_) {
    unit.active_calls = 0;
    unit.kept_for_backward = false;
    unit.ForGradients([&](GroupGradients& gradients) {
      gradients.set_accepting(false);
      // A parameter may have been used outside the calls of its own unit.
      if (!failed) gradients.Reduce(sync_);
    });
  }
  plan_.clear();
  ReleaseUnwanted();
  pending_.RetireAll();
}

void Scheduler::ReleaseAll() {
  for (ShardUnit& unit : units_) unit.kept_for_backward = unit.kept_until_next_use = false;
  ReleaseUnwanted();
}

void Scheduler::ReleaseUnwanted() {
  guess_ = nullptr;
  for (ShardUnit& unit : units_) ReleaseUnlessWanted(unit);
}

}  // namespace tessera
