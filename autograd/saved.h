#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "tessera/autograd/variable.h"

namespace tessera {

class Recomputation;

// A tensor saved for backward. Under activation checkpointing it is only a placeholder, which is
// filled when the module is recomputed. With activation offloading, it may wait on the host.
class Saved {
 public:
  Saved() = default;
  explicit Saved(const Tensor& tensor);
  // Saves nothing if the variable's op can recompute it; see `Node::set_remake`.
  explicit Saved(const Variable& variable);

  // Throws, naming the tensor, if it has been released or written since. Undefined if an undefined
  // tensor was saved.
  const Tensor& Get() const;

 private:
  friend class Recomputation;

  struct Slot;

  std::shared_ptr<Slot> slot_;
};

}  // namespace tessera
