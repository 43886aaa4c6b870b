#pragma once

#include <map>
#include <string>
#include <vector>

#include "tessera/autograd/loss.h"
#include "tessera/autograd/module.h"
#include "tessera/tensor/error.h"

namespace tessera {

// Named tensors, with the samples along the first dimension of each.
struct Batch {
  std::map<std::string, Tensor> tensors;
  // `Main` sets these, for a model whose ranks exchange their samples. `micro_batch` is the most
  // samples that any rank has in this micro-batch. A rank that has none gets a padding sample,
  // marked by `is_stand_in`, whose loss does not count.
  int64_t micro_batch = 0;
  bool is_stand_in = false;

  const Tensor& operator[](const std::string& name) const {
    const auto found = tensors.find(name);
    TESSERA_CHECK(found != tensors.end(), "the batch has no tensor named \"", name, "\"");
    return found->second;
  }
  // Undefined if the batch has no such tensor.
  Tensor Find(const std::string& name) const {
    const auto found = tensors.find(name);
    return found != tensors.end() ? found->second : Tensor();
  }
};

// What a trainer needs of a model.
class Model : public Layer<Loss(Batch)> {
 public:
  using Layer::Layer;

  // The units of sharding and of activation checkpointing, such as the transformer blocks.
  virtual std::vector<Module*> blocks() = 0;
};

}  // namespace tessera
