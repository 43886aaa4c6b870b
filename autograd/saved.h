#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "tessera/autograd/variable.h"

namespace tessera {

class Recomputation;

// A tensor that an op keeps for its backward. Inside a recomputed module it keeps only a place,
// which is filled when the module runs again.
class Saved {
 public:
  Saved() = default;
  explicit Saved(const Tensor& tensor);
  // It keeps nothing of a result that can be made again; see `Node::set_remake`.
  explicit Saved(const Variable& variable);

  // Throws, naming the tensor, if it has been released or written since. Undefined if it was.
  const Tensor& Get() const;

 private:
  friend class Recomputation;

  struct Slot {
    Tensor tensor;
    int64_t version = 0;
    std::shared_ptr<Recomputation> source;
    std::function<Tensor()> remake;
  };

  std::shared_ptr<Slot> slot_;
};

}  // namespace tessera
