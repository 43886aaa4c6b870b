// The three grouped GEMMs in one form, for both the CPU and CUDA kernels.
#pragma once

#include "tessera/tensor/kernels/experts.h"

namespace tessera::kernels {

// For each expert, with its rows of a and b, and its weight w.
enum class GroupedKind : uint8_t {
  kForward,         // b = a * w'.
  kInputGradient,   // b = a * w.
  kWeightGradient,  // w = b' * a, in fp32.
};

struct GroupedProblem {
  GroupedKind kind = GroupedKind::kForward;
  DType dtype = kFloat32;  // Of a and b.
  int64_t experts = 0;
  int64_t rows = 0;
  int64_t a_columns = 0;
  int64_t b_columns = 0;
  bool accumulate = false;

  bool writes_weights() const { return kind == GroupedKind::kWeightGradient; }
  // The columns of a weight.
  int64_t inputs() const { return kind == GroupedKind::kInputGradient ? b_columns : a_columns; }
  DType weight_dtype() const { return writes_weights() ? kFloat32 : dtype; }
  int64_t weight_elements() const { return a_columns * b_columns; }  // Of one expert.
  int64_t weight_bytes() const { return weight_elements() * SizeOf(weight_dtype()); }
  int64_t a_row_bytes() const { return a_columns * SizeOf(dtype); }
  int64_t b_row_bytes() const { return b_columns * SizeOf(dtype); }
  bool has_result() const {
    return writes_weights() ? weight_elements() > 0 : rows * b_columns > 0;
  }
};

// Only the result is written. The pointers are null until the kernel's operands are bound.
struct GroupedCall {
  GroupedProblem problem;
  std::byte* a = nullptr;
  std::byte* b = nullptr;
  std::byte* weights = nullptr;
  const int32_t* offsets = nullptr;
  std::byte* workspace = nullptr;
};

inline GroupedCall CallOf(const GroupedGemm& k) {
  return {
      .problem = {.kind = k.input_gradient ? GroupedKind::kInputGradient : GroupedKind::kForward,
                  .dtype = k.x.dtype(),
                  .experts = k.experts(),
                  .rows = k.x.rows(),
                  .a_columns = k.x.columns(),
                  .b_columns = k.out.columns(),
                  .accumulate = k.out.accumulate()},
      .a = const_cast<std::byte*>(k.x.data<std::byte>()),
      .b = k.out.data<std::byte>(),
      .weights = const_cast<std::byte*>(k.weights.data<std::byte>()),
      .offsets = k.offsets.data<int32_t>(),
      .workspace = k.workspace.data<std::byte>()};
}

inline GroupedCall CallOf(const GroupedWeightGradient& k) {
  return {.problem = {.kind = GroupedKind::kWeightGradient,
                      .dtype = k.x.dtype(),
                      .experts = k.experts(),
                      .rows = k.x.rows(),
                      .a_columns = k.x.columns(),
                      .b_columns = k.out_gradient.columns(),
                      .accumulate = k.weights_gradient.accumulate()},
          .a = const_cast<std::byte*>(k.x.data<std::byte>()),
          .b = const_cast<std::byte*>(k.out_gradient.data<std::byte>()),
          .weights = k.weights_gradient.data<std::byte>(),
          .offsets = k.offsets.data<int32_t>(),
          .workspace = k.workspace.data<std::byte>()};
}

}  // namespace tessera::kernels
