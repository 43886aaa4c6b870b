// The scratch memory of the CUDA kernels. Plain C++, so that a build without the toolkit can size
// it. It does not depend on the GPU, so a job needs the same memory, and sums in the same order, on
// every GPU.
#pragma once

#include <cstdint>

#include "tessera/tensor/kernels/activation.h"
#include "tessera/tensor/kernels/attention.h"
#include "tessera/tensor/kernels/embedding.h"
#include "tessera/tensor/kernels/gemm.h"
#include "tessera/tensor/kernels/norm.h"
#include "tessera/tensor/kernels/optimizer.h"
#include "tessera/tensor/kernels/reduce.h"
#include "tessera/tensor/kernels/sort.h"

namespace tessera::cuda {

// One aligned part of a workspace.
struct Region {
  int64_t offset = 0;
  int64_t bytes = 0;

  template <typename T = void>
  T* Within(void* workspace) const {
    return reinterpret_cast<T*>(static_cast<std::byte*>(workspace) + offset);
  }
};

// Lays regions out one after another.
class Layout {
 public:
  int64_t bytes() const { return bytes_; }

 protected:
  Region Take(int64_t elements, DType dtype);

 private:
  int64_t bytes_ = 0;
};

// The cuBLAS workspace size for GEMMs of this many multiply-adds.
int64_t BlasWorkspaceBytes(double multiply_adds);

// The rows of a column sum are cut into strips, whose sums are then added. A single strip needs no
// scratch.
int64_t SumStrips(int64_t rows);
int64_t SumScratchFloats(int64_t rows, int64_t columns);

struct NormBackwardLayout : Layout {
  static constexpr int kMostThreads = 1024;

  explicit NormBackwardLayout(const kernels::NormBackward& k);

  int64_t blocks;  // Each has a row of the partial sums.
  Region weight_partials, bias_partials, sum_scratch;
};

struct EmbeddingBackwardLayout : Layout {
  static constexpr int64_t kChunk = 64;  // The most gradient rows that one thread adds.

  explicit EmbeddingBackwardLayout(const kernels::EmbeddingBackward& k);

  Region keys, spare_keys, chunk_sums;
};

struct SortLayout : Layout {
  static constexpr int kRun = 16;  // The most elements that one thread sorts.

  explicit SortLayout(const kernels::SortAlong& k);

  int64_t runs;   // In a line.
  int64_t width;  // The keys that are kept of each.
  Region keys, spare_keys;
};

int64_t WorkspaceBytes(const kernels::ActivationBackward& k);
int64_t WorkspaceBytes(const kernels::AttentionBackward& k);
int64_t WorkspaceBytes(const kernels::AttentionForward& k);
int64_t WorkspaceBytes(const kernels::EmbeddingBackward& k);
int64_t WorkspaceBytes(const kernels::Gemm& k);
int64_t WorkspaceBytes(const kernels::NormBackward& k);
int64_t WorkspaceBytes(const kernels::SortAlong& k);
int64_t WorkspaceBytes(const kernels::SumRows& k);

// These pass their tables of tensors as kernel parameters.
inline int64_t WorkspaceBytes(const kernels::AdamWUpdate& /*k*/) { return 0; }
inline int64_t WorkspaceBytes(const kernels::AddSquares& /*k*/) { return 0; }
inline int64_t WorkspaceBytes(const kernels::SgdUpdate& /*k*/) { return 0; }

}  // namespace tessera::cuda
