#pragma once

#include <cstdint>
#include <span>

#include "tessera/runtime/sharding/group_setup.h"
#include "tessera/runtime/sharding/layout.h"
#include "tessera/tensor/in_flight.h"

namespace tessera {

// The values of a group's parameters, on their way from the optimizer to the model:
//
//   master (fp32) --cast--> copy --upload, if offloaded--> shard --all-gather--> gathered
//
// Neighbours in that chain are the same memory wherever they can be. Each link remembers the
// version of the master that it holds, so whatever writes the master, nothing stale is ever used.
class GroupWeights {
 public:
  GroupWeights(GroupSetup setup, std::span<const Parameter> parameters);

  // Fills this rank's rows by the parameters' init rules.
  absl::Status Initialize(std::span<const Parameter> parameters);

  const Layout& layout() const { return layout_; }
  // Whether this rank is the first of those that hold the same rows.
  bool primary() const { return setup_.replicas().rank() == 0; }
  // What the model computes with. Its storage is allocated only while the group is gathered.
  Tensor gathered(size_t index) const { return layout_.Whole(gathered_, index); }

  // Each of these does nothing if its work is done already.
  void StartAllGather();
  void FinishAllGather();  // Compute waits.
  void Release();          // Leaves the memory alone in the stages that keep parameters gathered.
  // Releases, but keeps enough for the next gather to involve only `neighbours` ranks.
  void ReleaseToNeighbours(int neighbours);
  // For good: graphs that outlive the group must not keep its memory.
  void Abandon();

  // This rank's rows. They may be written on the compute stream of their device, once
  // `FinishAllGather` has been called.
  Tensor master(size_t index) const { return layout_.OwnRows(master_, index); }
  Tensor copy(size_t index) const;  // Undefined where the master is its own copy.
  bool copy_is_current() const { return copy_version_ == master_.storage->version(); }
  // After the optimizer has written masters and copies together.
  void MarkCopyCurrent();

 private:
  void RefreshCopy();
  void AllocateGathered();
  void GatherFromShards();

  GroupSetup setup_;
  Layout layout_;
  bool resident_;  // Whether `gathered_` stays allocated, with the shard inside it.
  FlatBuffer gathered_;
  FlatBuffer shard_;  // None if the copy on the host is all that this rank keeps.
  FlatBuffer copy_;
  FlatBuffer master_;
  FlatBuffer kept_by_neighbours_;
  int neighbours_ = 0;

  int64_t copy_version_ = -1;
  int64_t shard_version_ = -1;
  int64_t gathered_version_ = -1;
  Event copy_written_;  // On the host's stream.
  InFlight gather_;
};

}  // namespace tessera
