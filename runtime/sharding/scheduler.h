#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "tessera/runtime/sharding/unit.h"

namespace tessera {

// Decides when units are gathered, released and reduced. It hears of the modules' calls, and
// nothing else, so ranks that make the same calls queue the same collectives.
//
//   pre-forward      wait for this unit's gather; start the next one's
//   post-forward     release
//   pre-backward     wait for the gather again; start the next one's
//   post-backward    release; start the reduction
//   end of a pass    release whatever is still gathered; after backward, wait for the reductions
//
// Forward guesses the next unit from the previous pass. Backward is told its order beforehand.
class Scheduler {
 public:
  Scheduler(std::deque<ShardUnit>& units, PendingReductions& pending, bool reproducible)
      : units_(units), pending_(pending), reproducible_(reproducible) {}

  // `OpenCall` cannot fail, and is always followed by `PostForward`.
  void OpenCall(ShardUnit& unit);
  void PreForward(ShardUnit& unit);
  void PostForward(ShardUnit& unit, const ForwardEnd& end);

  void PlanBackward(ShardUnit& unit);
  void PreBackward(ShardUnit& unit);
  void PostBackward(ShardUnit& unit);
  void EndBackward(bool failed);

  bool in_backward() const { return !plan_.empty(); }
  bool in_forward_or_backward() const { return depth_ > 0 || in_backward(); }
  void set_sync(GradientSync sync) { sync_ = sync; }

  // Releases every unit, also those that were being kept.
  void ReleaseAll();

 private:
  class Hold;

  void Gather(ShardUnit& unit, ShardUnit* next, const std::optional<std::vector<ShardUnit*>>& list);
  ShardUnit* GuessNext(ShardUnit& unit);
  void LeaveForward(ShardUnit& unit, const ForwardEnd& end);
  void KeepForBackward(ShardUnit& unit, const ForwardEnd& end);
  void EndForward(ShardUnit& outermost, const ForwardEnd& end);
  void ReleaseUnwanted();

  std::deque<ShardUnit>& units_;
  PendingReductions& pending_;
  bool reproducible_;
  GradientSync sync_ = GradientSync::kFull;

  int depth_ = 0;                     // Of forward calls.
  std::vector<ShardUnit*> expected_;  // This forward pass, as guessed,
  std::vector<ShardUnit*> actual_;    // and so far.
  std::vector<ShardUnit*> plan_;      // This backward pass.
  size_t position_ = 0;               // Of the next unit in `expected_` or `plan_`.
  ShardUnit* guess_ = nullptr;        // Gathered only because it is expected next.
  std::weak_ptr<Hold> hold_;
  std::shared_ptr<Scheduler*> self_ = std::make_shared<Scheduler*>(this);
};

}  // namespace tessera
