// oneDNN's fast kernels want channels innermost or in blocks, so each operand is reordered into the
// workspace, in the layout and dtype that the kernel asks for, and the result is reordered back.
#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string_view>
#include <tuple>
#include <vector>

#include "oneapi/dnnl/dnnl.hpp"
#include "tessera/tensor/cpu/convolution.h"

namespace tessera::cpu {
namespace {

using kernels::ConvolutionPass;
using Description = dnnl::memory::desc;
using Format = dnnl::memory::format_tag;

struct ConvolutionOperands {
  Description x, weight, weight_gradient, bias, y;
};

// As Tessera stores them, or else for oneDNN to lay out.
ConvolutionOperands DescribeOperands(const kernels::ConvolutionCall& call, DType dtype,
                                     bool stored) {
  const kernels::ConvolutionProblem& p = call.graph.problem;
  const auto describe = [&](const dnnl::memory::dims& extents, DType of, Format format) {
    using Type = dnnl::memory::data_type;
    return Description(extents, of == kBFloat16 ? Type::bf16 : Type::f32,
                       stored ? format : Format::any);
  };
  dnnl::memory::dims weight = {p.group_outputs(), p.group_inputs(), p.height.kernel,
                               p.width.kernel};
  if (p.groups > 1) weight.insert(weight.begin(), p.groups);
  const Format weight_format = p.groups > 1 ? Format::goihw : Format::oihw;
  return {.x = describe({p.batch, p.inputs, p.height.input, p.width.input}, dtype, Format::nchw),
          .weight = describe(weight, dtype, weight_format),
          .weight_gradient = describe(weight, kFloat32, weight_format),
          .bias = call.bias != nullptr ? describe({p.outputs}, stored ? dtype : kFloat32, Format::x)
                                       : Description(),
          .y = describe({p.batch, p.outputs, p.height.output(), p.width.output()}, dtype,
                        Format::nchw)};
}

// Empty if oneDNN has no kernel.
dnnl::primitive_desc ChooseKernel(const dnnl::engine& engine,
                                  const kernels::ConvolutionGraph& graph,
                                  const ConvolutionOperands& of) {
  const kernels::ConvolutionProblem& p = graph.problem;
  const dnnl::memory::dims strides = {p.height.stride, p.width.stride};
  const dnnl::memory::dims gaps = {p.height.dilation - 1, p.width.dilation - 1};
  const dnnl::memory::dims padding = {p.height.padding, p.width.padding};
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  // `hint` is the forward kernel, which a backward one must be given.
  const auto choose = [&]<typename Primitive>(std::type_identity<Primitive>, const auto& leading,
                                              const auto&... hint) {
    using Chosen = typename Primitive::primitive_desc;
    return std::apply(
        [&](const auto&... first) {
#if DNNL_VERSION_MAJOR >= 3
          return Chosen(engine, first..., strides, gaps, padding, padding, hint..., attributes,
                        /*allow_empty=*/true);
#else
          return Chosen(typename Primitive::desc(first..., strides, gaps, padding, padding),
                        attributes, engine, hint..., /*allow_empty=*/true);
#endif
        },
        leading);
  };
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  auto forward = choose(
      std::type_identity<dnnl::convolution_forward>(),
      std::tuple(dnnl::prop_kind::forward_training, kDirect, of.x, of.weight, of.bias, of.y));
  if (!forward || graph.pass == ConvolutionPass::kForward) return forward;
  if (graph.pass == ConvolutionPass::kInputGradient) {
    return choose(std::type_identity<dnnl::convolution_backward_data>(),
                  std::tuple(kDirect, of.x, of.weight, of.y), forward);
  }
  return choose(std::type_identity<dnnl::convolution_backward_weights>(),
                std::tuple(kDirect, of.x, of.weight_gradient, of.y), forward);
}

// A kernel with its reorders. Its memory objects are pointed at each call's own data.
class CompiledConvolution {
 public:
  // `dtype` is what the kernel multiplies.
  static std::optional<CompiledConvolution> Compile(const dnnl::engine& engine,
                                                    const kernels::ConvolutionCall& call,
                                                    DType dtype) {
    const dnnl::primitive_desc kernel =
        ChooseKernel(engine, call.graph, DescribeOperands(call, dtype, /*stored=*/false));
    if (!kernel || std::string_view(kernel.impl_info_str()).starts_with("ref")) return std::nullopt;

    const ConvolutionOperands stored = DescribeOperands(call, call.graph.dtype, /*stored=*/true);
    const ConvolutionPass pass = call.graph.pass;
    const bool forward = pass == ConvolutionPass::kForward;
    const bool of_x = pass == ConvolutionPass::kInputGradient;
    const bool of_weight = pass == ConvolutionPass::kWeightGradient;
    CompiledConvolution compiled;
    const auto add = [&](int argument, const Description& description, bool is_result) {
      return compiled.AddOperand(engine, kernel, argument, description, is_result, call.accumulate);
    };
    // In the order of `addresses` in `Run`.
    if (!add(of_x ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC, stored.x, of_x) ||
        !add(of_weight ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS,
             of_weight ? stored.weight_gradient : stored.weight, of_weight) ||
        !add(forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, stored.y, forward) ||
        (call.bias != nullptr && !add(DNNL_ARG_BIAS, stored.bias, false))) {
      return std::nullopt;
    }
    compiled.Reserve(engine, DNNL_ARG_SCRATCHPAD, kernel.scratchpad_desc());
    if (compiled.bytes_ > call.workspace_bytes) return std::nullopt;
    compiled.primitive_ = dnnl::primitive(kernel);
    return compiled;
  }

  void Run(dnnl::stream& stream, const kernels::ConvolutionCall& call) {
    for (const auto& [argument, offset] : offsets_) {
      arguments_[argument].set_data_handle(static_cast<std::byte*>(call.workspace) + offset);
    }
    const std::array addresses = {call.at.x, call.at.weight, call.at.y,
                                  const_cast<void*>(call.bias)};
    for (size_t i = 0; i < operands_.size(); ++i) {
      StagedOperand& operand = operands_[i];
      operand.stored.set_data_handle(addresses[i]);
      if (!operand.is_result) operand.reorder.execute(stream, operand.stored, operand.staged);
    }
    primitive_.execute(stream, arguments_);
    for (StagedOperand& operand : operands_) {
      if (operand.is_result) operand.reorder.execute(stream, operand.staged, operand.stored);
    }
    stream.wait();
  }

 private:
  struct StagedOperand {
    dnnl::memory stored;
    dnnl::memory staged;
    dnnl::reorder reorder;
    bool is_result;
  };

  dnnl::memory Reserve(const dnnl::engine& engine, int argument, const Description& description) {
    offsets_[argument] = bytes_;
    bytes_ += RoundUp(static_cast<int64_t>(description.get_size()), kAlignment);
    return arguments_[argument] = dnnl::memory(description, engine, DNNL_MEMORY_NONE);
  }

  bool AddOperand(const dnnl::engine& engine, const dnnl::primitive_desc& kernel, int argument,
                  const Description& stored, bool is_result, bool accumulate) {
    const Description staged = kernel.query_md(dnnl::query::exec_arg_md, argument);
    dnnl::primitive_attr attributes;
    if (is_result && accumulate) {
      dnnl::post_ops sum;
      sum.append_sum(1.0F);
      attributes.set_post_ops(sum);
    }
    const dnnl::reorder::primitive_desc reorder(engine, is_result ? staged : stored, engine,
                                                is_result ? stored : staged, attributes,
                                                /*allow_empty=*/true);
    if (!reorder) return false;
    operands_.push_back({dnnl::memory(stored, engine, DNNL_MEMORY_NONE),
                         Reserve(engine, argument, staged), dnnl::reorder(reorder), is_result});
    return true;
  }

  dnnl::primitive primitive_;
  std::vector<StagedOperand> operands_;
  std::unordered_map<int, dnnl::memory> arguments_;
  std::map<int, int64_t> offsets_;  // Of each argument in the workspace.
  int64_t bytes_ = 0;
};

}  // namespace

bool TryOneDnnConvolution(const kernels::ConvolutionCall& call) {
  // On an input this small, oneDNN 2.6 and 3.13 can give a wrong weight gradient in bf16.
  for (const auto& axis : {call.graph.problem.height, call.graph.problem.width}) {
    if (axis.input < std::max(axis.span(), axis.stride)) return false;
  }

  constexpr size_t kMostShapes = 512;
  using Key = std::tuple<kernels::ConvolutionGraph, bool, bool, int64_t>;
  thread_local const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  thread_local dnnl::stream stream(engine);
  thread_local std::map<Key, std::optional<CompiledConvolution>> compiled;
  if (compiled.size() > kMostShapes) compiled.clear();

  const auto [entry, is_new] = compiled.try_emplace(
      {call.graph, call.bias != nullptr, call.accumulate, call.workspace_bytes});
  std::optional<CompiledConvolution>& convolution = entry->second;
  if (is_new) {
    convolution = CompiledConvolution::Compile(engine, call, call.graph.dtype);
    // For a CPU without bf16 instructions, the reorders widen the operands.
    if (!convolution && call.graph.dtype != kFloat32) {
      convolution = CompiledConvolution::Compile(engine, call, kFloat32);
    }
  }
  if (convolution) convolution->Run(stream, call);
  return convolution.has_value();
}

}  // namespace tessera::cpu
