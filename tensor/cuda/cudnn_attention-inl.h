// The graphs of attention, for cudnn_library.cc alone.
#pragma once

#include <cudnn_frontend.h>

#include <functional>
#include <optional>
#include <unordered_map>

#include "tessera/tensor/cuda/cudnn_library.h"

namespace tessera::cuda::attention_graph {

namespace fe = cudnn_frontend;
namespace modifiers = fe::graph::attn::score_modifiers;
using GraphTensor = std::shared_ptr<fe::graph::Tensor_attributes>;

enum TensorId : int64_t {
  kQuery = 1,
  kKey,
  kValue,
  kOutput,
  kLogSumExp,
  kOutputGradient,
  kQueryGradient,
  kKeyGradient,
  kValueGradient,
  kQueryEnds,
};

// Soft-caps and masks the scaled scores inside cuDNN's kernel. cuDNN refuses its built-in masks
// beside a score modifier, so this ends with the nodes that those masks are made of.
class ScoreModifier {
 public:
  using Subgraph = std::shared_ptr<fe::graph::Graph>;

  ScoreModifier(const AttentionGraph& g, fe::graph::Graph& graph) : g_(g) {
    if (g.softcap > 0) cap_ = graph.tensor(g.softcap);
    if (!g.has_documents) return;
    // Finite, because a query's first tiles may hold none of its document, and an online softmax
    // would then subtract infinities. A power of two stays exact when it is scaled.
    masked_ = graph.tensor(-0x1p100F);
    const int64_t stride = g.query_ends_stride();
    query_ends_ = graph.tensor(fe::graph::Tensor_attributes()
                                   .set_uid(kQueryEnds)
                                   .set_data_type(fe::DataType_t::INT32)
                                   .set_dim({g.batch, 1, 1, g.keys})
                                   .set_stride({stride, stride, stride, 1}));
  }

  GraphTensor Forward(const Subgraph& graph, GraphTensor scores) {
    if (cap_) scores = softcap_.forward(graph, scores, cap_);
    if (query_ends_) scores = MaskOtherDocuments(*graph, scores);
    if (!g_.causal) return scores;
    return modifiers::sliding_window_mask(graph, scores,
                                          g_.queries == g_.keys
                                              ? fe::DiagonalAlignment_t::TOP_LEFT
                                              : fe::DiagonalAlignment_t::BOTTOM_RIGHT,
                                          g_.window > 0 ? std::optional(g_.window) : std::nullopt,
                                          /*right_bound=*/0, g_.queries, g_.keys, nullptr, nullptr);
  }

  // Of the cap. A masked score's gradient is zero already.
  GraphTensor Backward(const Subgraph& graph, const GraphTensor& gradients) {
    return softcap_.backward(graph, gradients, cap_);
  }

 private:
  GraphTensor MaskOtherDocuments(fe::graph::Graph& graph, const GraphTensor& scores) const {
    const auto op = [](fe::PointwiseMode_t mode, fe::DataType_t type) {
      return fe::graph::Pointwise_attributes().set_mode(mode).set_compute_data_type(type);
    };
    const GraphTensor queries = graph.pointwise(
        scores, op(fe::PointwiseMode_t::GEN_INDEX, fe::DataType_t::INT32).set_axis(2));
    queries->set_data_type(fe::DataType_t::INT32);
    const GraphTensor seen = graph.pointwise(
        queries, query_ends_, op(fe::PointwiseMode_t::CMP_LT, fe::DataType_t::BOOLEAN));
    seen->set_data_type(fe::DataType_t::BOOLEAN);
    return graph.pointwise(scores, masked_, seen,
                           op(fe::PointwiseMode_t::BINARY_SELECT, fe::DataType_t::FLOAT));
  }

  AttentionGraph g_;
  modifiers::Softcap softcap_;
  GraphTensor cap_, masked_, query_ends_;
};

template <typename Attributes>
Attributes AttributesOf(const AttentionGraph& g, fe::graph::Graph& graph) {
  Attributes attributes;
  attributes.set_attn_scale(g.scale);
  if (g.modifies_scores()) {
    const auto modifier = std::make_shared<ScoreModifier>(g, graph);
    attributes.set_score_mod(std::bind_front(&ScoreModifier::Forward, modifier));
    if constexpr (std::is_same_v<Attributes, fe::graph::SDPA_backward_attributes>) {
      if (g.softcap > 0) {
        attributes.set_score_mod_bprop(std::bind_front(&ScoreModifier::Backward, modifier));
      }
    }
    return attributes;
  }
  if (g.causal && g.queries == g.keys) attributes.set_causal_mask(true);
  if (g.causal && g.queries != g.keys) attributes.set_causal_mask_bottom_right(true);
  if (g.window > 0) attributes.set_diagonal_band_left_bound(g.window);
  return attributes;
}

inline void Describe(const AttentionGraph& g, fe::graph::Graph& graph) {
  graph.set_io_data_type(fe::DataType_t::BFLOAT16)
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  // cuDNN's dimensions are batch, head, position and element, whatever their order in memory.
  const auto of_heads = [&](int64_t heads, int64_t length, int64_t stride) {
    return [=, &g](const GraphTensor& tensor, TensorId id) {
      tensor->set_uid(id)
          .set_dim({g.batch, heads, length, g.head_dim})
          .set_stride({length * stride, g.head_dim, stride, 1});
      return tensor;
    };
  };
  const auto like_query = of_heads(g.heads, g.queries, g.query_stride);
  const auto like_key = of_heads(g.key_value_heads, g.keys, g.key_stride);
  const auto like_value = of_heads(g.key_value_heads, g.keys, g.value_stride);
  const auto like_output = of_heads(g.heads, g.queries, g.output_stride);
  const auto like_log_sum_exp = [&](const GraphTensor& tensor) {
    tensor->set_uid(kLogSumExp)
        .set_data_type(fe::DataType_t::FLOAT)
        .set_dim({g.batch, g.heads, g.queries, 1})
        .set_stride({g.heads * g.queries, g.queries, 1, 1});
    return tensor;
  };
  const auto input = [&] { return graph.tensor(fe::graph::Tensor_attributes()); };

  const GraphTensor query = like_query(input(), kQuery);
  const GraphTensor key = like_key(input(), kKey);
  const GraphTensor value = like_value(input(), kValue);
  if (!g.backward) {
    const auto [output, log_sum_exp] =
        graph.sdpa(query, key, value,
                   AttributesOf<fe::graph::SDPA_attributes>(g, graph).set_generate_stats(true));
    like_output(output, kOutput)->set_output(true);
    like_log_sum_exp(log_sum_exp)->set_output(true);
    return;
  }
  const auto [query_gradient, key_gradient, value_gradient] = graph.sdpa_backward(
      query, key, value, like_output(input(), kOutput), like_output(input(), kOutputGradient),
      like_log_sum_exp(input()),
      AttributesOf<fe::graph::SDPA_backward_attributes>(g, graph).set_deterministic_algorithm(
          g.deterministic));
  like_query(query_gradient, kQueryGradient)->set_output(true);
  like_key(key_gradient, kKeyGradient)->set_output(true);
  like_value(value_gradient, kValueGradient)->set_output(true);
}

inline std::unordered_map<int64_t, void*> AddressesOf(const AttentionPointers& at, bool backward) {
  std::unordered_map<int64_t, void*> addresses = {{kQuery, const_cast<void*>(at.query)},
                                                  {kKey, const_cast<void*>(at.key)},
                                                  {kValue, const_cast<void*>(at.value)},
                                                  {kOutput, at.output},
                                                  {kLogSumExp, at.log_sum_exp}};
  if (backward) {
    addresses.insert({{kOutputGradient, const_cast<void*>(at.output_gradient)},
                      {kQueryGradient, at.query_gradient},
                      {kKeyGradient, at.key_gradient},
                      {kValueGradient, at.value_gradient}});
  }
  if (at.query_ends != nullptr) addresses[kQueryEnds] = const_cast<int32_t*>(at.query_ends);
  return addresses;
}

}  // namespace tessera::cuda::attention_graph
