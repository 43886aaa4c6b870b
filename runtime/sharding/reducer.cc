#include "tessera/runtime/sharding/reducer.h"

#include <utility>

#include "tessera/tensor/kernels/reduce.h"
#include "tessera/tensor/launch.h"

namespace tessera {
namespace {

std::string GradientLabel(const GroupSetup& setup) { return "the gradients of " + *setup.name; }

// Adds `count` chunks of each slot of `parts` into `shard`, from left to right.
void SumChunks(Stream& stream, const FlatBuffer& parts, int count, const FlatBuffer& shard,
               bool accumulate) {
  kernels::SumInOrder sum;
  for (const auto& [from, to] : Segments(parts, shard)) {
    sum.items.push_back({from.Reshape({count, to.elements()}), Destination{to, accumulate}});
  }
  Launch(stream, std::move(sum));
}

class ReduceScatterReducer : public Reducer {
 public:
  explicit ReduceScatterReducer(GroupSetup setup) : setup_(std::move(setup)) {}

  int scratch_chunks() const override { return 0; }
  bool leaves_replicas_apart() const override { return setup_.replicas().size() > 1; }

  void Scatter(const FlatBuffer& unsharded, const FlatBuffer& /*scratch*/, const FlatBuffer& shard,
               bool accumulate) override {
    Communicator& shards = setup_.shards();
    if (!accumulate && setup_.options.reduce_dtype == kFloat32) {
      return shards.ReduceScatter(GradientLabel(setup_), Segments(unsharded, shard));
    }
    const FlatBuffer own = unsharded.Part(shards.rank(), shards.size());
    shards.ReduceScatter(GradientLabel(setup_), Segments(unsharded, own));
    SumChunks(setup_.communication(), own, 1, shard, accumulate);
  }

 private:
  GroupSetup setup_;
};

// Sends every rank's chunk to its owner unsummed, and adds them there in rank order. Across
// gradient accumulation steps, that is the global order of the micro-batches on any number of
// ranks. A rank without samples sends zeros, which leave the sum bitwise unchanged.
class OrderedReducer : public Reducer {
 public:
  explicit OrderedReducer(GroupSetup setup) : setup_(std::move(setup)) {}

  int scratch_chunks() const override { return ranks() > 1 ? ranks() : 0; }
  bool leaves_replicas_apart() const override { return false; }

  void Scatter(const FlatBuffer& unsharded, const FlatBuffer& scratch, const FlatBuffer& shard,
               bool accumulate) override {
    if (scratch) {
      Communicator& replicas = setup_.replicas();
      const FlatBuffer own_replica = scratch.Part(replicas.rank(), replicas.size());
      setup_.shards().AllToAll(GradientLabel(setup_), Segments(unsharded, own_replica));
      replicas.AllGather(GradientLabel(setup_), Segments(own_replica, scratch));
    }
    SumChunks(setup_.communication(), scratch ? scratch : unsharded, ranks(), shard, accumulate);
  }

 private:
  int ranks() const { return setup_.ranks(); }

  GroupSetup setup_;
};

}  // namespace

std::unique_ptr<Reducer> Reducer::For(const GroupSetup& setup) {
  if (setup.options.reproducible) return std::make_unique<OrderedReducer>(setup);
  return std::make_unique<ReduceScatterReducer>(setup);
}

}  // namespace tessera
