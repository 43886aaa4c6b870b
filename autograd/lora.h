// LoRA for any model made of `Linear` layers. Before it is sharded:
//
//   TESSERA_RETURN_IF_ERROR(lora::Attach(model, {.rank = 16}));
//
// `Main` does this for --lora-rank.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "tessera/autograd/layers/linear.h"
#include "tessera/autograd/model.h"

namespace tessera::lora {

struct Options {
  int64_t rank = 0;
  std::optional<double> alpha;  // Twice the rank if unset.
  float dropout = 0;            // On each adapter's input.
  // A layer is adapted if its path is one of these, or ends with a dot and one of these, as in
  // peft. If empty, every linear layer of the blocks is; of the whole model, if it has no blocks.
  // That leaves out routers. Routed experts cannot be adapted, and naming them is refused.
  std::vector<std::string> targets;
};

// Adds alpha / rank * B(A(dropout(x))) to a layer's output. Its parameters have peft's names and
// initial values: "<layer>.lora_A.weight" is uniform within 1 / sqrt(inputs), and
// "<layer>.lora_B.weight" is zero.
class Adapter final : public Layer<Variable(Variable)> {
 public:
  // Pass it to `base.set_adapter`. The options' targets play no part.
  Adapter(Linear& base, const Options& options);

  const Linear& base() const { return base_; }
  const Parameter& a() const { return a_; }  // [rank, inputs].
  const Parameter& b() const { return b_; }  // [outputs, rank].
  float scale() const { return scale_; }
  float dropout() const { return dropout_; }

 private:
  Variable Forward(const Variable& x) override;

  const Linear& base_;
  float scale_;
  float dropout_;
  Parameter a_, b_;
};

// Freezes all of the model's parameters, and gives each target an adapter. It changes nothing if it
// fails, as when a name matches no layer.
absl::Status Attach(Model& model, const Options& options);

// The adapters below `module`, in the order of its tree.
std::vector<const Adapter*> AdaptersOf(const Module& module);

}  // namespace tessera::lora
