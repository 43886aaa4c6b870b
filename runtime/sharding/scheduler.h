#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "tessera/runtime/sharding/unit.h"

namespace tessera {

// Decides when units are unsharded, resharded and reduced, as the hooks of FSDP2's `FSDPState` do.
// Its only input is the sequence of module calls, so ranks that make the same calls queue the same
// collectives.
//
//   pre-forward      wait for this unit's all-gather; start the next one's
//   post-forward     reshard
//   pre-backward     wait for the all-gather again; start the next one's
//   post-backward    reshard; start the reduction
//   end of a pass    reshard whatever is left; after backward, wait for the reductions
//
// Forward prefetches in the order of the previous forward pass. Backward's order is known in
// advance.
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

  // Reshards every unit, including those that were being kept unsharded.
  void ReleaseAll();

 private:
  class Hold;

  void UnshardAndPrefetch(ShardUnit& unit, ShardUnit* next,
                          const std::optional<std::vector<ShardUnit*>>& list);
  ShardUnit* GuessNext(ShardUnit& unit);
  void LeaveForward(ShardUnit& unit, const ForwardEnd& end);
  void KeepForBackward(ShardUnit& unit, const ForwardEnd& end);
  void EndForward(ShardUnit& outermost, const ForwardEnd& end);
  void ReleaseUnwanted();

  std::deque<ShardUnit>& units_;
  PendingReductions& pending_;
  bool reproducible_;
  GradientSync sync_ = GradientSync::kFull;

  int depth_ = 0;                     // Nesting depth of forward calls.
  std::vector<ShardUnit*> expected_;  // The predicted order of this forward pass.
  std::vector<ShardUnit*> actual_;    // Its actual order so far.
  std::vector<ShardUnit*> plan_;      // The order of this backward pass.
  size_t position_ = 0;               // Of the next unit in `expected_` or `plan_`.
  ShardUnit* guess_ = nullptr;        // Unsharded only because it is expected next.
  std::weak_ptr<Hold> hold_;
  std::shared_ptr<Scheduler*> self_ = std::make_shared<Scheduler*>(this);
};

}  // namespace tessera
