#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "tessera/autograd/random_scope.h"
#include "tessera/autograd/saved.h"

namespace tessera {

// One call of a recomputed module. The first run builds the graph as usual, so tensors may leave it
// by any route, but saves nothing. The second, in backward, only supplies the saved tensors.
class Recomputation {
 public:
  explicit Recomputation(std::function<void()> run_again);

  // Makes `recomputation` the one that this thread's ops save into, while it lives.
  class Scope {
   public:
    explicit Scope(std::shared_ptr<Recomputation> recomputation);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    std::shared_ptr<Recomputation> outer_;
  };

  // Whether this thread is in either run of any.
  static bool IsUnderWay();
  // Does nothing the second time.
  static void Replay(const std::shared_ptr<Recomputation>& recomputation);

 private:
  friend class Saved;

  struct Place {
    std::weak_ptr<Saved::Slot> slot;
    Shape shape;
  };

  std::function<void()> run_again_;  // Holds the call's arguments.
  std::optional<RandomState> random_;
  std::vector<Place> places_;
  std::optional<size_t> refilled_;  // Set from the replay on.
};

}  // namespace tessera
