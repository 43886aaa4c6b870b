#pragma once

#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "tessera/autograd/parameter.h"
#include "tessera/autograd/random_scope.h"
#include "tessera/autograd/saved_tensor.h"

namespace tessera {

// One call of a module under activation checkpointing. The first run builds the graph as usual, so
// tensors may escape the module, but saves nothing. The replay, in backward, only supplies the
// saved tensors, and is ended by an exception once it has.
//
// If it is selective, the first run keeps the results of GEMMs and attention, and the replay reuses
// them.
class Recomputation {
 public:
  Recomputation(std::function<void()> replay, bool selective);

  // Makes `recomputation` the one that this thread's ops save into, while it lives.
  class Scope {
   public:
    explicit Scope(std::shared_ptr<Recomputation> recomputation);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
  };

  // Allows offloading a tensor of which `replay` holds a copy. Call it once for each copy.
  void TrackArgument(const Tensor& tensor);
  void EndFirstRun();

  // Whether this thread is inside a checkpointed call's first run or its replay.
  static bool IsUnderWay();
  static bool IsReplaying();
  // Does nothing the second time.
  static void Replay(const std::shared_ptr<Recomputation>& recomputation);

  // Ends the replay, if there is one and it has nothing left to do. A costly op calls this after
  // it has saved its inputs, and before it computes.
  static void StopIfComplete();
  // Whether `StopIfComplete` has thrown, and the replay is unwinding.
  static bool IsStopping();
  // For an error that cannot be thrown while it is. `Replay` throws it afterwards.
  static void FailAfterStop(std::exception_ptr error);
  // Call before each pre-forward hook.
  static void BeforeHooks();

  // The results of a costly op, of which the first has `shape`. They come from `compute`, or in a
  // selective replay from the first run.
  using Results = absl::InlinedVector<Tensor, 2>;
  static Results Keep(const Shape& shape, absl::FunctionRef<Results()> compute);
  // Call with each input of an activation function. Kept results of that kind are the largest, so
  // every second one of a forward pass is dropped again, and recomputed.
  static void ThinOut(const Tensor& input);

  // The value to read for `buffer`: `current`, or in a replay the value that the first run read.
  static Tensor Read(const Parameter& buffer, const Tensor& current);
  // Call after `Read`, before overwriting `buffer`. Each enclosing first run copies the value that
  // it read, for its replay to work on.
  static void BeforeAssigning(const Parameter& buffer);

 private:
  friend class Saved;

  // The first run only registers `slot`. The replay stores `tensor` in the first run's slot.
  static void Save(const std::shared_ptr<Saved::Slot>& slot, const Tensor& tensor);
  void RestoreOffloaded() const;

  struct Place {
    std::weak_ptr<Saved::Slot> slot;
    Shape shape;
  };

  struct Kept {
    absl::InlinedVector<internal::SavedTensor, 2> results;  // None if they were dropped.
    size_t places_before = 0;
    bool is_exempt = false;  // `ThinOut` has passed it over.
  };

  struct Found {
    Tensor tensor;
    std::optional<int64_t> version;  // Unset if `tensor` is a copy.
  };

  std::function<void()> replay_;  // Holds the call's arguments.
  std::vector<std::shared_ptr<internal::OffloadedStorage>> arguments_;
  std::optional<RandomState> random_;
  std::vector<Place> places_;
  std::map<const void*, Found> buffers_;
  std::optional<size_t> refilled_;  // Slots that the replay has filled; unset before it.

  bool selective_;
  std::vector<Kept> kept_;
  size_t reused_ = 0;

  int64_t effects_at_last_save_ = 0;
  bool may_stop_ = false;
  bool stopped_ = false;
  std::exception_ptr error_;
};

}  // namespace tessera
