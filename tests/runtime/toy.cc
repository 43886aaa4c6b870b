#include "tessera/tests/runtime/toy.h"

#include <cstring>

#include "tessera/autograd/fused.h"
#include "tessera/autograd/ops/activation.h"
#include "tessera/autograd/ops/dropout.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/view.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/launch.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

// An upload would wait for the device, and so hide any race that the runtime has across steps.
Tensor Store(Device& device, const std::vector<int32_t>& values) {
  std::vector<int64_t> pairs((values.size() + 1) / 2);
  std::memcpy(pairs.data(), values.data(), values.size() * sizeof(int32_t));
  const Tensor words = Tensor::Empty(device, {std::ssize(pairs)}, kInt64);
  Launch(kernels::StoreIntegers{std::move(pairs), words});
  return {words.storage(), 0, {std::ssize(values)}, kInt32};
}

}  // namespace

ToyAttention::ToyAttention(const Place& place, const ToyOptions& toy,
                           const ToyAttentionOptions& options)
    : Layer(place),
      options_(options),
      dropout_(toy.dropout),
      norm_(Child("norm"), toy.width),
      output_(Child("output"), {options.heads * options.head_dim, toy.width}),
      expand_(Child("expand"), {toy.width, toy.hidden}),
      contract_(Child("contract"), {toy.hidden, toy.width}) {
  std::vector<int64_t> heads = {options.heads, options.key_heads, options.key_heads};
  if (options.joined) heads = {options.heads + 2 * options.key_heads};
  // A key's bias would get nothing but rounding errors as its gradient.
  for (const int64_t count : heads) {
    inputs_.Add(LinearOptions{toy.width, count * options.head_dim, /*bias=*/false});
  }
}

Variable ToyAttention::Forward(const Variable& x, const Tensor& documents) {
  std::vector<Linear*> inputs;
  for (Linear& layer : inputs_) inputs.push_back(&layer);
  const Variable mixed =
      fused::SelfAttention(fused::Project(norm_(x), inputs), {.heads = options_.heads,
                                                              .key_value_heads = options_.key_heads,
                                                              .dropout = dropout_,
                                                              .window = options_.window,
                                                              .softcap = options_.softcap,
                                                              .documents = documents});
  const Variable y = ops::Add(x, output_(mixed));
  return ops::Add(y, contract_(ops::Gelu(expand_(y))));
}

ToyBlock::ToyBlock(const Place& place, const ToyOptions& options, const Parameter& tied)
    : Layer(place),
      dropout_(options.dropout),
      norm_(Child("norm"), options.width),
      up_(tied ? Tie(tied)
               : AddParameter("up", {options.hidden, options.width}, Init::Normal(0.4F))),
      down_(Child("down"), {.inputs = options.hidden, .outputs = options.width}),
      gain_(AddParameter("gain", {}, Init::Constant(0.7F))),
      spare_(AddParameter("spare", {2, options.width}, Init::Normal(0.3F))) {
  if (options.attention) attention_.emplace(Child("attention"), options, *options.attention);
}

Variable ToyBlock::Forward(const Variable& input) {
  const Variable x = attention_ ? (*attention_)(input, documents) : input;
  Variable normalized = norm_(x);
  if (lets_tensor_escape) escaped = normalized;
  if (uses_spare) {
    const Variable row = ops::Reshape(ops::Narrow(spare_, 0, 1, 1), {x.shape().columns()});
    normalized = ops::Add(normalized, row);
  }
  const Variable hidden = ops::Dropout(ops::Gelu(ops::Linear(normalized, up_)), dropout_);
  return ops::Add(x, ops::Mul(down_(hidden), gain_));
}

Toy::Toy(const ToyOptions& options, const Place& place)
    : Model(place),
      route_(options.route ? options.route : &Toy::ThroughAllBlocks),
      has_documents_(options.attention && options.attention->documents),
      embedding_(Child("embedding"), {options.vocabulary, options.width, Init::Normal(0.6F)}),
      norm_(Child("norm"), options.width),
      head_(Child("head"), embedding_.weight(), options.tied_head) {
  for (int64_t i = 0; i < options.blocks; ++i) {
    const bool ties = options.tied_blocks && i > 0 && i + 1 == options.blocks;
    blocks_.Add(options, ties ? blocks_[0].up() : Parameter());
  }
}

Variable Toy::ThroughAllBlocks(Variable x) {
  for (ToyBlock& block : blocks_) x = block(x);
  return x;
}

Loss Toy::Forward(const Batch& batch) {
  if (has_documents_) {
    const Tensor documents = ops::Clamp(batch["tokens"], 0, 1).tensor();
    for (ToyBlock& block : blocks_) block.documents = documents;
  }
  return head_(norm_(route_(*this, embedding_(batch["tokens"]))), batch["targets"]);
}

parallel::Plan ToyPlan(const ToyAttentionOptions& options) {
  using parallel::ColumnWise;
  using parallel::RowWise;
  const parallel::Section queries{.heads = options.heads};
  const parallel::Section keys{.heads = options.key_heads, .query_heads = options.heads};
  parallel::Plan plan = {RowWise("embedding"), ColumnWise("head"), RowWise("output"),
                         ColumnWise("expand"), RowWise("contract")};
  if (options.joined) {
    plan.push_back(ColumnWise("inputs.0", {queries, keys, keys}));
  } else {
    plan.insert(plan.end(), {ColumnWise("inputs.0", {queries}), ColumnWise("inputs.1", {keys}),
                             ColumnWise("inputs.2", {keys})});
  }
  return plan;
}

Batch ToyBatch(Device& device, int64_t first, int64_t count, int64_t vocabulary, int64_t length) {
  std::vector<int32_t> tokens;
  std::vector<int32_t> targets;
  for (int64_t sample = first; sample < first + count; ++sample) {
    const auto drawn = RandomIntegers(length + 1, static_cast<int32_t>(vocabulary), sample);
    for (int64_t i = 0; i < length; ++i) {
      tokens.push_back(drawn[i]);
      targets.push_back(4 * i < (sample + 1) * 3 % 5 * length ? drawn[i + 1] : -1);
    }
  }
  return {{{"tokens", Store(device, tokens).Reshape({count, length})},
           {"targets", Store(device, targets).Reshape({count, length})}}};
}

}  // namespace tessera::testing
