#include "tessera/runtime/sharding/weights.h"

#include <utility>

#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/launch.h"

namespace tessera {

GroupWeights::GroupWeights(GroupSetup setup, std::span<const Parameter> parameters)
    : setup_(std::move(setup)),
      layout_(parameters, setup_.shards().rank(), setup_.shards().size(),
              setup_.options.compute_dtype) {
  const DType dtype = setup_.options.compute_dtype;
  const bool offloads_all = setup_.options.offload == Offload::kAll;
  const int shards = layout_.shards();
  const auto new_shard = [&](Device& device, DType type) {
    return layout_.Allocate(device, 1, type, setup_.Tag(MemoryCategory::kParameterShard));
  };

  resident_ = setup_.options.zero_stage < 3 || (shards == 1 && !offloads_all);
  gathered_ =
      layout_.Declare(setup_.device(), shards, dtype,
                      setup_.Tag(resident_ && shards == 1 ? MemoryCategory::kParameterShard
                                                          : MemoryCategory::kGatheredParameters));
  if (resident_) {
    AllocateGathered();
    shard_ = gathered_.Part(layout_.rank(), shards);
  } else if (!offloads_all) {
    shard_ = new_shard(setup_.device(), dtype);
  }
  Device& home = setup_.offloads() ? setup_.device().host() : setup_.device();
  copy_ = setup_.offloads() ? new_shard(home, dtype) : shard_;
  master_ = dtype == kFloat32 ? copy_ : new_shard(home, kFloat32);
}

absl::Status GroupWeights::Initialize(std::span<const Parameter> parameters) {
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Tensor rows = master(i);
    const Tensor& slot = master_.slots[i];
    Launch(kernels::Fill{.out = slot.Narrow(rows.elements(), slot.elements() - rows.elements())});
    TESSERA_RETURN_IF_ERROR(parameters[i].init().Fill(rows, layout_.first_row(i) * rows.shape()[1],
                                                      setup_.options.seed, parameters[i].name()));
  }
  RefreshCopy();
  return absl::OkStatus();
}

void GroupWeights::StartAllGather() {
  RefreshCopy();
  const bool unchanged = gathered_version_ == copy_version_;
  if (unchanged && gathered_.storage->allocated()) return;
  if (resident_ && layout_.shards() == 1 && !setup_.offloads()) return;

  const int64_t contents = gathered_.storage->version();
  AllocateGathered();
  Stream& stream = setup_.communication();
  stream.Wait(setup_.compute().Record(),
              "an all-gather follows the update, and its buffer's last user");
  if (unchanged && kept_by_neighbours_) {
    setup_.mesh.Neighbours(neighbours_)
        .AllGather(*setup_.name, Segments(kept_by_neighbours_, gathered_));
  } else {
    GatherFromShards();
  }
  gather_ = {.storages = {std::exchange(kept_by_neighbours_, {}).storage},
             .event = stream.Record()};
  gathered_version_ = copy_version_;
  // Weights saved for backward are as good as before if the same values come back. In a resident
  // buffer, the write that changed the shard has raised the version already.
  if (unchanged || resident_) internal::SetVersion(*gathered_.storage, contents);
}

// The padding within a slot is zero in the shards, and comes with them.
void GroupWeights::AllocateGathered() {
  if (gathered_.storage->allocated()) return;
  gathered_.storage->Allocate();
  for (size_t i = 0; i < layout_.size(); ++i) {
    if (layout_.gemm_padding_rows(i) == 0) continue;
    const Tensor padding = layout_.PaddingPastSlot(gathered_, i);
    if (padding.elements() > 0) Launch(kernels::Fill{.out = padding});
  }
}

void GroupWeights::GatherFromShards() {
  const FlatBuffer own = shard_ ? shard_ : gathered_.Part(layout_.rank(), layout_.shards());
  if (setup_.offloads() && (!shard_ || shard_version_ != copy_version_)) {
    Stream& stream = setup_.communication();
    stream.Wait(std::exchange(copy_written_, {}), "an upload follows the update on the host");
    CopySlots(stream, copy_, own);
    shard_version_ = copy_version_;
  }
  setup_.shards().AllGather(*setup_.name, Segments(own, gathered_));
}

void GroupWeights::FinishAllGather() {
  gather_.Retire(setup_.compute(), "compute uses or frees what an all-gather writes");
}

void GroupWeights::Release() {
  FinishAllGather();
  kept_by_neighbours_ = {};
  if (!resident_) gathered_.storage->Release();
}

void GroupWeights::ReleaseToNeighbours(int neighbours) {
  if (resident_ || neighbours == layout_.shards()) return Release();
  FlatBuffer kept = layout_.Allocate(setup_.device(), layout_.shards() / neighbours,
                                     setup_.options.compute_dtype, gathered_.storage->tag());
  CopySlots(setup_.compute(), gathered_.Part(layout_.rank() % neighbours, neighbours), kept);
  Release();
  kept_by_neighbours_ = std::move(kept);
  neighbours_ = neighbours;
}

void GroupWeights::Abandon() { gathered_.storage->Release(); }

Tensor GroupWeights::copy(size_t index) const {
  return copy_.Aliases(master_) ? Tensor() : layout_.OwnRows(copy_, index);
}

void GroupWeights::MarkCopyCurrent() {
  copy_version_ = master_.storage->version();
  if (!setup_.offloads()) return;
  copy_written_ = master_.storage->device().compute().Record();
  // The upload that would mark a resident buffer as changed comes only with the next gather.
  if (resident_) internal::SetVersion(*gathered_.storage, gathered_.storage->version() + 1);
}

void GroupWeights::RefreshCopy() {
  if (copy_is_current()) return;
  if (!copy_.Aliases(master_)) CopySlots(master_.storage->device().compute(), master_, copy_);
  MarkCopyCurrent();
}

}  // namespace tessera
