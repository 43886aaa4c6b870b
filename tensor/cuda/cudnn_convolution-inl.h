// The graphs of convolution, for cudnn_library.cc alone.
#pragma once

#include <cudnn_frontend.h>

#include <unordered_map>
#include <vector>

#include "tessera/tensor/kernels/convolution_call.h"

namespace tessera::cuda::convolution_graph {

namespace fe = cudnn_frontend;
using GraphTensor = std::shared_ptr<fe::graph::Tensor_attributes>;

enum TensorId : int64_t { kX = 1, kWeight, kY };

// cuDNN infers the groups from the channels of x and of the weight.
inline void Describe(const kernels::ConvolutionGraph& g, fe::graph::Graph& graph) {
  graph.set_io_data_type(g.dtype == kBFloat16 ? fe::DataType_t::BFLOAT16 : fe::DataType_t::FLOAT)
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  const auto dense = [](TensorId id, int64_t outer, int64_t channels, int64_t height,
                        int64_t width) {
    return [=](const GraphTensor& tensor) {
      tensor->set_uid(id)
          .set_dim({outer, channels, height, width})
          .set_stride({channels * height * width, height * width, width, 1});
      return tensor;
    };
  };
  const kernels::ConvolutionProblem& p = g.problem;
  const auto like_x = dense(kX, p.batch, p.inputs, p.height.input, p.width.input);
  const auto like_weight =
      dense(kWeight, p.outputs, p.group_inputs(), p.height.kernel, p.width.kernel);
  const auto like_y = dense(kY, p.batch, p.outputs, p.height.output(), p.width.output());
  const auto input = [&] { return graph.tensor(fe::graph::Tensor_attributes()); };
  const auto with_geometry = [&](auto attributes) {
    attributes.set_padding({p.height.padding, p.width.padding})
        .set_stride({p.height.stride, p.width.stride})
        .set_dilation({p.height.dilation, p.width.dilation})
        .set_convolution_mode(fe::ConvolutionMode_t::CROSS_CORRELATION);
    return attributes;
  };

  GraphTensor result;
  switch (g.pass) {
    case kernels::ConvolutionPass::kForward:
      result = like_y(graph.conv_fprop(like_x(input()), like_weight(input()),
                                       with_geometry(fe::graph::Conv_fprop_attributes())));
      break;
    case kernels::ConvolutionPass::kInputGradient:
      result = like_x(graph.conv_dgrad(like_y(input()), like_weight(input()),
                                       with_geometry(fe::graph::Conv_dgrad_attributes())));
      break;
    case kernels::ConvolutionPass::kWeightGradient:
      result = like_weight(graph.conv_wgrad(like_y(input()), like_x(input()),
                                            with_geometry(fe::graph::Conv_wgrad_attributes())));
      result->set_data_type(fe::DataType_t::FLOAT);
      break;
  }
  result->set_output(true);
}

// An engine with one of these is passed over.
inline std::vector<fe::NumericalNote_t> UnwantedNotes(const kernels::ConvolutionGraph& g) {
  using enum fe::NumericalNote_t;
  std::vector notes = {DOWN_CONVERT_INPUTS, REDUCED_PRECISION_REDUCTION, FFT, WINOGRAD};
  if (g.dtype == kFloat32) notes.push_back(TENSOR_CORE);  // They would round fp32 to TF32.
  if (g.deterministic) notes.push_back(NONDETERMINISTIC);
  return notes;
}

inline std::unordered_map<int64_t, void*> AddressesOf(const kernels::ConvolutionPointers& at) {
  return {{kX, at.x}, {kWeight, at.weight}, {kY, at.y}};
}

}  // namespace tessera::cuda::convolution_graph
