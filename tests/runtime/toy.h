// A small model with awkward shapes, whose forward a test can rewire.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "tessera/autograd/layers/embedding.h"
#include "tessera/autograd/layers/linear.h"
#include "tessera/autograd/layers/norm.h"
#include "tessera/autograd/layers/output_head.h"
#include "tessera/autograd/model.h"
#include "tessera/autograd/parallel/plan.h"

namespace tessera::testing {

class Toy;

// From the embedding's output to the last norm's input.
using Route = std::function<Variable(Toy&, Variable)>;

struct ToyAttentionOptions {
  int64_t heads = 1;
  int64_t key_heads = 1;
  int64_t head_dim = 2;
  int64_t window = 0;
  float softcap = 0;
  bool joined = false;     // One layer gives query, key and value.
  bool documents = false;  // Each run of token 0 is one, and so is each run of other tokens.
};

struct ToyOptions {
  int64_t vocabulary = 11;
  int64_t width = 5;
  int64_t hidden = 7;
  int64_t blocks = 3;
  bool tied_head = false;
  bool tied_blocks = false;  // The last block uses the first one's `up` weight.
  float dropout = 0;
  Route route;                                   // If empty, each block is called once.
  std::optional<ToyAttentionOptions> attention;  // If set, each block starts with it.
};

// x + output(attention(query(x), key(x), value(x))), and then x + contract(gelu(expand(x))).
class ToyAttention : public Layer<Variable(Variable, Tensor)> {
 public:
  ToyAttention(const Place& place, const ToyOptions& toy, const ToyAttentionOptions& options);

 private:
  Variable Forward(const Variable& x, const Tensor& documents) override;

  ToyAttentionOptions options_;
  float dropout_;
  RmsNorm norm_;
  ModuleList<Linear> inputs_{Child("inputs")};
  Linear output_;
  Linear expand_;
  Linear contract_;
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
  Tensor documents;

 private:
  Variable Forward(const Variable& input) override;

  float dropout_;
  RmsNorm norm_;
  Parameter up_;
  Linear down_;
  Parameter gain_;
  Parameter spare_;
  std::optional<ToyAttention> attention_;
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
  bool has_documents_;
  Embedding embedding_;
  ModuleList<ToyBlock> blocks_{Child("blocks")};
  LayerNorm norm_;
  OutputHead head_;
};

// Splits the vocabulary and the attention. The rest of a block works on a rank's own tokens.
parallel::Plan ToyPlan(const ToyAttentionOptions& options);

// `count` samples from number `first` on. They have unequal numbers of targets, and some have none.
Batch ToyBatch(Device& device, int64_t first, int64_t count, int64_t vocabulary = 11,
               int64_t length = 4);

}  // namespace tessera::testing
