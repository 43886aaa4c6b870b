#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "tessera/autograd/hooks.h"

namespace tessera {

class Recomputation;

// Numbers each new node, and the beginning and end of each module call. Backward goes through them
// in reverse.
int64_t NextSequenceNumber();

// The module calls within one outermost call. Every node made meanwhile shares it, so backward
// finds all the calls from any node, and also those that no gradient reaches.
struct Trace {
  struct Call {
    int64_t begin = 0;
    int64_t end = 0;
    std::vector<std::weak_ptr<const ModuleHooks>> hooks;
    std::weak_ptr<Recomputation> recomputation;
  };

  std::vector<Call> calls;  // Only those with hooks, recomputation or offloading.
  std::vector<std::shared_ptr<void>> kept_for_backward;
  int64_t activation_inputs = 0;  // See `Recomputation::ThinOut`.
  bool exchanges_tokens = false;  // Its backward has collectives of activations.
  int64_t expert_rounds = 0;      // The most that a layer has needed under expert parallelism.

  // This thread's; null outside any module call.
  static std::shared_ptr<Trace>& Current();
};

}  // namespace tessera
