#pragma once

#include "tessera/tensor/cuda/experts_plan.h"

namespace tessera::cuda {

// A `GroupedProblem` with raw pointers. Only the result is written.
struct GroupedCall {
  GroupedProblem problem;
  void* a = nullptr;
  void* b = nullptr;
  void* weights = nullptr;
  const int32_t* offsets = nullptr;
  void* workspace = nullptr;
};

}  // namespace tessera::cuda
