#include "tessera/tests/runtime/toy.h"

#include <cstring>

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
  std::vector<int64_t> pairs(values.size() / 2);
  std::memcpy(pairs.data(), values.data(), pairs.size() * sizeof(int64_t));
  const Tensor words = Tensor::Empty(device, {std::ssize(pairs)}, kInt64);
  Launch(kernels::StoreIntegers{std::move(pairs), words});
  return {words.storage(), 0, {std::ssize(values)}, kInt32};
}

}  // namespace

ToyBlock::ToyBlock(const Place& place, const ToyOptions& options, const Parameter& tied)
    : Layer(place),
      dropout_(options.dropout),
      norm_(Child("norm"), options.width),
      up_(tied ? Tie(tied)
               : AddParameter("up", {options.hidden, options.width}, Init::Normal(0.4F))),
      down_(Child("down"), {.inputs = options.hidden, .outputs = options.width}),
      gain_(AddParameter("gain", {}, Init::Constant(0.7F))),
      spare_(AddParameter("spare", {2, options.width}, Init::Normal(0.3F))) {}

Variable ToyBlock::Forward(const Variable& x) {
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
  return head_(norm_(route_(*this, embedding_(batch["tokens"]))), batch["targets"]);
}

Batch ToyBatch(Device& device, int64_t first, int64_t count, int64_t vocabulary) {
  constexpr int64_t kLength = 4;
  std::vector<int32_t> tokens;
  std::vector<int32_t> targets;
  for (int64_t sample = first; sample < first + count; ++sample) {
    const auto drawn = RandomIntegers(kLength + 1, static_cast<int32_t>(vocabulary), sample);
    for (int64_t i = 0; i < kLength; ++i) {
      tokens.push_back(drawn[i]);
      targets.push_back(i < (sample + 1) * 3 % 5 ? drawn[i + 1] : -1);
    }
  }
  return {{{"tokens", Store(device, tokens).Reshape({count, kLength})},
           {"targets", Store(device, targets).Reshape({count, kLength})}}};
}

}  // namespace tessera::testing
