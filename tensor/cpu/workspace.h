// The scratch memory of the CPU kernels. It does not depend on the CPU's features, so that a job
// needs the same memory on every machine.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tessera/tensor/cpu/blas.h"
#include "tessera/tensor/kernels/attention.h"
#include "tessera/tensor/kernels/embedding.h"
#include "tessera/tensor/kernels/gemm.h"
#include "tessera/tensor/kernels/norm.h"
#include "tessera/tensor/kernels/optimizer.h"
#include "tessera/tensor/kernels/reduce.h"

namespace tessera::cpu {

// A cache line, so that threads do not share one.
inline constexpr int64_t kLineFloats = 16;

// Scratch is sized for a multiple of four threads, so that a plan stays exact across the few that a
// launcher's binding may or may not give a rank.
inline int64_t ThreadSlots(int threads) { return RoundUp(threads, 4); }

// The block of a bf16 product that is held in fp32 at a time.
inline Product WideningTile(int64_t m, int64_t n, int64_t k) {
  return {.m = std::min<int64_t>(m, 1024),
          .n = std::min<int64_t>(n, 1024),
          .k = std::min<int64_t>(k, 384)};
}

// One thread's sums for a norm's weight and bias.
inline int64_t NormPartialFloats(int64_t width) { return RoundUp(2 * width, kLineFloats); }

// One thread's buffers in attention.
class AttentionScratch {
 public:
  struct Buffers {
    float *keys, *values, *queries, *result, *scores;
    float *key_gradients, *value_gradients, *output_gradients, *score_gradients;  // Backward only.
  };

  // Short tiles waste less on the masked half of the diagonal; tall ones multiply faster.
  static int64_t TileRows(const kernels::AttentionProblem& p) {
    return std::min<int64_t>(p.length, p.length <= 512 ? 64 : 128);
  }

  AttentionScratch(const kernels::AttentionProblem& p, bool backward)
      : head_(RoundUp(p.length * p.head_dim, kLineFloats)),
        tile_(RoundUp(TileRows(p) * p.head_dim, kLineFloats)),
        scores_(RoundUp(TileRows(p) * p.length, kLineFloats)),
        backward_(backward) {}

  int64_t floats() const {
    return backward_ ? 4 * head_ + 3 * tile_ + 2 * scores_ : 2 * head_ + 2 * tile_ + scores_;
  }

  Buffers At(float* next) const {
    const auto take = [&](int64_t floats) { return (next += floats) - floats; };
    const auto extra = [&](int64_t floats) { return backward_ ? take(floats) : nullptr; };
    return {take(head_),  take(head_),  take(tile_),  take(tile_),   take(scores_),
            extra(head_), extra(head_), extra(tile_), extra(scores_)};
  }

 private:
  int64_t head_;
  int64_t tile_;
  int64_t scores_;
  bool backward_;
};

template <typename Kernel>
int64_t WorkspaceBytes(const Kernel& /*kernel*/, int /*threads*/) {
  return 0;
}

inline int64_t WorkspaceBytes(const kernels::Gemm& k, int /*threads*/) {
  if (k.a.dtype() != kBFloat16) return 0;
  const Product tile = WideningTile(k.m, k.n, k.k);
  return (tile.m * tile.k + tile.k * tile.n + tile.m * tile.n) * SizeOf(kFloat32);
}

inline int64_t WorkspaceBytes(const kernels::NormBackward& k, int threads) {
  return ThreadSlots(threads) * NormPartialFloats(k.x.columns()) * SizeOf(kFloat32);
}

inline int64_t AttentionBytes(const kernels::AttentionProblem& p, bool backward, int threads) {
  return std::min(ThreadSlots(threads), p.batch * p.key_value_heads) *
         AttentionScratch(p, backward).floats() * SizeOf(kFloat32);
}

inline int64_t WorkspaceBytes(const kernels::AttentionForward& k, int threads) {
  return AttentionBytes(k.problem, /*backward=*/false, threads);
}

inline int64_t WorkspaceBytes(const kernels::AttentionBackward& k, int threads) {
  return AttentionBytes(k.problem, /*backward=*/true, threads);
}

}  // namespace tessera::cpu
