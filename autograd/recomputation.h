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

// One call of a recomputed module. The first run builds the graph as usual, so tensors may leave it
// by any route, but saves nothing. The second, in backward, only supplies the saved tensors.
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

  // Whether this thread is in either run of any.
  static bool IsUnderWay();
  // Does nothing the second time.
  static void Replay(const std::shared_ptr<Recomputation>& recomputation);

  // Returns what a read of `buffer` gives: `current`, or in a second run what the first one found.
  static Tensor Read(const Parameter& buffer, const Tensor& current);
  // After a `Read`. First runs keep a copy of what they found, on which their second will work.
  static void BeforeAssigning(const Parameter& buffer);

 private:
  friend class Saved;

  // Where a saved tensor goes: nowhere in the first run, and in the second into the first's slot.
  static void Save(const std::shared_ptr<Saved::Slot>& slot, const Tensor& tensor);

  struct Place {
    std::weak_ptr<Saved::Slot> slot;
    Shape shape;
  };

  struct Found {
    Tensor tensor;
    std::optional<int64_t> version;  // Unless it is a copy.
  };

  std::function<void()> replay_;  // Holds the call's arguments.
  std::optional<RandomState> random_;
  std::vector<Place> places_;
  std::map<const void*, Found> buffers_;
  std::optional<size_t> refilled_;  // Set from the replay on.
};

}  // namespace tessera
