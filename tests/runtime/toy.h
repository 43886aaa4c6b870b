// A small model with awkward shapes, whose forward a test can rewire.
#pragma once

#include <functional>
#include <vector>

#include "tessera/autograd/layers/embedding.h"
#include "tessera/autograd/layers/linear.h"
#include "tessera/autograd/layers/norm.h"
#include "tessera/autograd/layers/output_head.h"
#include "tessera/autograd/model.h"

namespace tessera::testing {

class Toy;

// From the embedding's output to the last norm's input.
using Route = std::function<Variable(Toy&, Variable)>;

struct ToyOptions {
  int64_t vocabulary = 11;
  int64_t width = 5;
  int64_t hidden = 7;
  int64_t blocks = 3;
  bool tied_head = false;
  bool tied_blocks = false;  // The last block uses the first one's `up` weight.
  float dropout = 0;
  Route route;  // If empty, each block is called once.
};

// x + gain * down(gelu(up(norm(x)))). `gain` is a scalar, and `spare` has two rows.
class ToyBlock : public Layer<Variable(Variable)> {
 public:
  ToyBlock(const Place& place, const ToyOptions& options, const Parameter& tied);

  const Parameter& up() const { return up_; }
  const Parameter& spare() const { return spare_; }

  bool uses_spare = false;
  bool lets_tensor_escape = false;
  Variable escaped;  // The normalized input of the last call.

 private:
  Variable Forward(const Variable& x) override;

  float dropout_;
  RmsNorm norm_;
  Parameter up_;
  Linear down_;
  Parameter gain_;
  Parameter spare_;
};

class Toy : public Model {
 public:
  explicit Toy(const ToyOptions& options, const Place& place = {});

  std::vector<Module*> blocks() override { return blocks_.children(); }
  ToyBlock& block(size_t index) { return blocks_[index]; }
  Variable ThroughAllBlocks(Variable x);

 private:
  Loss Forward(const Batch& batch) override;

  Route route_;
  Embedding embedding_;
  ModuleList<ToyBlock> blocks_{Child("blocks")};
  LayerNorm norm_;
  OutputHead head_;
};

// `count` samples from number `first` on. They have unequal numbers of targets, and some have none.
Batch ToyBatch(Device& device, int64_t first, int64_t count, int64_t vocabulary = 11);

}  // namespace tessera::testing
