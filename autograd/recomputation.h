#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "tessera/autograd/parameter.h"
#include "tessera/autograd/random_scope.h"
#include "tessera/autograd/saved.h"

namespace tessera {

// One call of a module under activation checkpointing. The first run builds the graph as usual, so
// tensors may escape the module, but saves nothing. The replay, in backward, only supplies the
// saved tensors.
class Recomputation {
 public:
  explicit Recomputation(std::function<void()> replay);

  // Makes `recomputation` the one that this thread's ops save into, while it lives.
  class Scope {
   public:
    explicit Scope(std::shared_ptr<Recomputation> recomputation);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
  };

  // Whether this thread is inside a checkpointed call's first run or its replay.
  static bool IsUnderWay();
  // Does nothing the second time.
  static void Replay(const std::shared_ptr<Recomputation>& recomputation);

  // The value to read for `buffer`: `current`, or in a replay the value that the first run read.
  static Tensor Read(const Parameter& buffer, const Tensor& current);
  // Call after `Read`, before overwriting `buffer`. Each enclosing first run copies the value that
  // it read, for its replay to work on.
  static void BeforeAssigning(const Parameter& buffer);

 private:
  friend class Saved;

  // The first run only registers `slot`. The replay stores `tensor` in the first run's slot.
  static void Save(const std::shared_ptr<Saved::Slot>& slot, const Tensor& tensor);

  struct Place {
    std::weak_ptr<Saved::Slot> slot;
    Shape shape;
  };

  struct Found {
    Tensor tensor;
    std::optional<int64_t> version;  // Unset if `tensor` is a copy.
  };

  std::function<void()> replay_;  // Holds the call's arguments.
  std::optional<RandomState> random_;
  std::vector<Place> places_;
  std::map<const void*, Found> buffers_;
  std::optional<size_t> refilled_;  // Slots that the replay has filled; unset before it.
};

}  // namespace tessera
