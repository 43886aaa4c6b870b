// The parts of a transformer block in the fewest kernels, as the built-in models run them:
//
//   Variable qkv = fused::Project(norm(x), {&query, &key, &value});
//   Variable mixed = fused::SelfAttention(std::move(qkv), {.heads = 8, .key_value_heads = 2});
//   x = fused::Project(mixed, {&output}, /*residual=*/x);
//   x = fused::Mlp(other_norm(x), {.gate = &gate, .up = &up, .down = &down}, /*residual=*/x);
//
// The layers keep their own parameters, so names, checkpoints and exports are as without fusion.
// LoRA's adapters are fused too. A layer that has another adapter or hooks, is recomputed or
// offloaded by itself, or is of a derived class is called as usual instead, to the same result.
// Like an input, a residual is cast to the weights' dtype; add it yourself to keep it in fp32
// beside bf16 weights.
#pragma once

#include <optional>
#include <vector>

#include "tessera/autograd/layers/linear.h"
#include "tessera/autograd/ops/activation.h"

namespace tessera::fused {

// The layers' outputs, concatenated along the last dimension, plus `residual` if that is defined.
// It is one GEMM, forward and for each gradient, if the layers agree in dtype, in having a bias and
// in being frozen. Declare them one after another, in this order, or their weights are copied
// together at each use. `ops::Split` cuts the result apart.
Variable Project(const Variable& x, const std::vector<Linear*>& layers,
                 const Variable& residual = {});

struct SelfAttentionOptions {
  int64_t heads = 0;
  int64_t key_value_heads = 0;  // As many as `heads` if 0.
  Tensor rope;                  // If defined, a `RopeTable` for the queries and the keys.
  std::optional<float> scale;   // Of the scores; 1 / sqrt(head_dim) if unset.
  float dropout = 0;            // On the probabilities.
  // As in `ops::AttentionOptions`.
  int64_t window = 0;
  float softcap = 0;
  Tensor documents;
  // Allows a `rope` that is narrower than a head. It rotates the first elements of each.
  bool partial_rope = false;
};

// Causal attention on [batch, length, width], with the heads of query, key and value concatenated.
// If the caller keeps no reference to `qkv`, RoPE is applied in place.
Variable SelfAttention(Variable qkv, const SelfAttentionOptions& options);

struct MlpLayers {
  Linear* gate = nullptr;  // Optional. Declare it just before `up`.
  Linear* up = nullptr;
  Linear* down = nullptr;
  std::optional<ops::Nonlinearity> nonlinearity;  // If unset, SiLU with a gate and GELU without.
  bool joined_gate = false;  // The gate is the first half of `up`'s outputs, and `gate` is null.
};

// down(f(gate(x)) * up(x)), or down(f(up(x))) without a gate, plus `residual` if that is defined; f
// is the nonlinearity. Only x and the activation's input are saved for backward.
Variable Mlp(const Variable& x, const MlpLayers& layers, const Variable& residual = {});

}  // namespace tessera::fused
