#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "tessera/runtime/sharding/pending_reductions.h"
#include "tessera/runtime/sharding/reducer.h"

namespace tessera {

using AllReduceHook =
    std::function<void(Stream&, std::span<const Parameter>, std::span<const Tensor>)>;

// The gradients of a parameter group's trainable parameters. Backward writes unsharded gradients
// into one contiguous buffer. `Reduce` sums that over the ranks into this rank's shard, where
// micro-batches accumulate.
//
// In ZeRO stages 0 and 1, and wherever there is one shard, the reduction is in place: the shard is
// this rank's part of the unsharded buffer, which then lives until the step consumes it.
class GroupGradients {
 public:
  GroupGradients(GroupSetup setup, std::span<const Parameter> parameters,
                 PendingReductions& pending);

  // As in `GradientSink`.
  Destination Open(size_t index);
  Tensor NewDraft(size_t index);
  bool Adopt(size_t index, const Tensor& draft);

  // True during a backward through sharded modules. A gradient that arrives at any other time is an
  // error, because its loss would not be counted.
  void set_accepting(bool accepting) { accepting_ = accepting; }

  // Notes that backward has passed through the group. What it did not write counts as zero.
  void MarkVisited();
  // A backward that does not count may write zeros, but is no use of a parameter.
  void EndBackward(bool counts);
  // Queues as much of the outstanding reduction as `sync` asks for.
  void Reduce(GradientSync sync);
  // Gives the finished shard to `hook`, as one more reduction.
  void RunHook(const AllReduceHook& hook, std::span<const Parameter> parameters);
  // Clears the step's gradients. No reduction may be pending.
  void Clear();

  // Whether any backward of this step has passed through the group; the same on all ranks.
  bool present() const { return state_ != State::kEmpty; }
  bool used_here(size_t index) const { return used_[index]; }
  // Whether this rank's shard counts towards the gradient norm. Only one replica's does.
  bool counts_here() const { return setup_.replicas().rank() == 0; }

  // This rank's rows of the reduced gradient, on the device or, if everything is offloaded, on the
  // host.
  Tensor rows(size_t index) const { return layout_.OwnRows(shard_ ? shard_ : on_host_, index); }
  // Queues the download of the shard on the communication stream, if it is not on the host yet.
  void Download();
  Tensor rows_on_host(size_t index) const { return layout_.OwnRows(on_host_, index); }
  const Layout& layout() const { return layout_; }

 private:
  enum class State : uint8_t {
    kEmpty,
    kThisReplica,  // The shard has the sum over the ranks of one replica.
    kAllReplicas,
  };

  void TakeBuffer(FlatBuffer adopted = {});
  void ResumeInPlace();
  Destination Claim(size_t index);
  FlatBuffer CompleteUnsharded();
  bool holds_a_duplicate() const;

  GroupSetup setup_;
  Layout layout_;
  PendingReductions& pending_;
  std::unique_ptr<Reducer> reducer_;
  bool in_place_;
  MemoryTag unsharded_tag_;

  FlatBuffer unsharded_;
  FlatBuffer shard_;
  FlatBuffer on_host_;
  State state_ = State::kEmpty;
  bool accepting_ = false;
  bool unreduced_ = false;         // Whether `unsharded_` has gradients yet to be reduced.
  std::vector<bool> written_;      // In `unsharded_`.
  std::vector<bool> used_;         // In this step.
  std::vector<bool> used_before_;  // The same, when the latest backward ended.
  Event reduced_;
};

}  // namespace tessera
