#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "tessera/tensor/tensor.h"

namespace tessera {

struct Loss;

struct ForwardEnd {
  bool failed = false;  // An exception is propagating; the hook must not throw another.
  // Null under `NoGrad`. What a hook puts here lives until backward ends or the graph is dropped.
  std::vector<std::shared_ptr<void>>* kept_for_backward = nullptr;
};

struct BackwardEnd {
  bool failed = false;         // As above.
  const Loss* loss = nullptr;  // Null if it has failed.
  bool counts = false;         // False for `SkipBackward`.
};

// Any of these may be empty. Each fires once for each call of the module.
//
// The backward hooks fire where the engine enters and leaves the range of nodes that the call
// created, whether or not a gradient arrives there. So they come in the same order on all ranks
// that made the same calls, even with frozen parameters, unused outputs or tensors that escape the
// module.
struct ModuleHooks {
  std::function<void()> pre_forward;
  std::function<void(const ForwardEnd&)> post_forward;
  // Before backward starts, in the order in which `pre_backward` will fire.
  std::function<void()> backward_planned;
  std::function<void()> pre_backward;
  std::function<void()> post_backward;
  std::function<void(const BackwardEnd&)> backward_end;
};

// Destroying the handle removes the hooks at once, even from a graph that is already built. The
// handle may outlive the module.
using HookHandle = std::shared_ptr<const ModuleHooks>;

}  // namespace tessera
