#include "tessera/tensor/kernels/attention.h"

#include "tessera/tensor/cpu/blas.h"
#include "tessera/tensor/cpu/workspace.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tessera/tensor/cpu/attention.cc"
#include "hwy/foreach_target.h"
#include "tessera/tensor/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

// A thread takes one key and value head at a time, as contiguous fp32. A tile of queries is
// multiplied with all its visible keys in a single GEMM, so a row's softmax needs no rescaling.
using kernels::AttentionProblem;

// One head of one sample, within a [batch, length, width] operand.
template <typename T>
class Head {
 public:
  Head(T* data, int64_t width, int64_t head_dim)
      : data_(data), width_(width), head_dim_(head_dim) {}

  T* row(int64_t position) const { return data_ + position * width_; }
  void Read(int64_t first, int64_t rows, float* to) const {
    ConvertBlock(row(first), width_, to, head_dim_, rows, head_dim_);
  }
  void Write(const float* from, int64_t first, int64_t rows) const {
    ConvertBlock(from, head_dim_, row(first), width_, rows, head_dim_);
  }

 private:
  T* data_;
  int64_t width_;
  int64_t head_dim_;
};

template <typename T, typename Mode>
auto HeadOf(const Mode& operand, const AttentionProblem& p, int64_t sample, int64_t head,
            int64_t first_column = 0) {
  const int64_t start = operand.elements() / p.batch * sample + first_column + head * p.head_dim;
  return Head(operand.template data<T>() + start, operand.columns(), p.head_dim);
}

// Some queries of one head. Its score matrices are [rows, keys], in rows of stride().
struct Tile {
  Tile(const AttentionProblem& p, const In& document_starts, int64_t sample, int64_t first)
      : sample(sample),
        first(first),
        rows(std::min(AttentionScratch::TileRows(p), p.length - first)),
        first_key(p.key_length) {
    for (int64_t row = 0; row < rows; ++row) {
      seen[row] = kernels::VisibleKeys(p, document_starts.data<int32_t>(), sample, first + row);
      first_key = std::min(first_key, seen[row].begin);
    }
    for (int64_t row = 0; row < rows; ++row) {
      seen[row] = {seen[row].begin - first_key, seen[row].end - first_key};
    }
    keys = seen[rows - 1].end;
  }

  int64_t stride() const { return SpreadStride(keys); }
  // The end of a row's keys, and of the masked ones that share the last vector with them.
  int64_t reach(int64_t row) const { return RoundUp(seen[row].end, kLanes); }

  int64_t sample;
  int64_t head = 0;
  int64_t first;
  int64_t rows;
  int64_t first_key;
  int64_t keys;
  std::array<kernels::KeyRange, AttentionScratch::kMostTileRows> seen;  // From `first_key`.
};

// Calls `body(sample, key_value_head, scratch)` for every pair, with the keys and values loaded.
template <typename T, typename Kernel, typename Body>
void ForKeyValueHeads(const Kernel& k, const KernelContext& context, Body body) {
  const AttentionProblem& p = k.problem;
  if (p.key_length == 0) return;
  const AttentionScratch layout(p, std::is_same_v<Kernel, kernels::AttentionBackward>);
  ParallelFor(context, p.batch * p.key_value_heads, 1, [&](int64_t begin, int64_t end, int thread) {
    const auto scratch = layout.At(k.workspace.template data<float>() + thread * layout.floats());
    for (int64_t i = begin; i < end; ++i) {
      const int64_t sample = i / p.key_value_heads;
      const int64_t head = i % p.key_value_heads;
      HeadOf<T>(k.key, p, sample, head, p.key_column).Read(0, p.key_length, scratch.keys);
      HeadOf<T>(k.value, p, sample, head, p.value_column).Read(0, p.key_length, scratch.values);
      body(sample, head, scratch);
    }
  });
}

// The factor that a tile's scores still lack. The softmax applies it after it has masked them and
// found their maximum, so it must be positive; `ScaleScores` applies any other.
float PendingScale(const AttentionProblem& p) { return p.scale > 0 ? p.scale : 1; }

void ScaleScores(float scale, const Tile& tile, float* scores) {
  for (int64_t row = 0; row < tile.rows; ++row) {
    ForVectors(tile.seen[row].begin, tile.seen[row].end,
               [scale, values = scores + row * tile.stride()](auto at) {
                 at.Store(at.Load(values) * scale, values);
               });
  }
}

// Soft-caps the scores, leaving their scale pending.
void CapScores(const AttentionProblem& p, const Tile& tile, float* scores) {
  const float cap = p.softcap / PendingScale(p);
  for (int64_t row = 0; row < tile.rows; ++row) {
    ForVectors(tile.seen[row].begin, tile.seen[row].end,
               [cap, values = scores + row * tile.stride()](auto at) {
                 at.Store(Tanh(at.Load(values) / cap) * cap, values);
               });
  }
}

// Calls `body(tile)` for the queries that use a key and value head, with their scores
// computed.
template <typename T, typename Kernel, typename Body>
void ForTiles(const Kernel& k, int64_t sample, int64_t key_value_head,
              const AttentionScratch::Buffers& s, Body body) {
  const AttentionProblem& p = k.problem;
  const int64_t d = p.head_dim;
  for (int64_t first = 0; first < p.length; first += AttentionScratch::TileRows(p)) {
    Tile tile(p, k.document_starts, sample, first);
    for (int64_t member = 0; member < p.group(); ++member) {
      tile.head = key_value_head * p.group() + member;
      HeadOf<T>(k.query, p, sample, tile.head, p.query_column).Read(first, tile.rows, s.queries);
      Multiply({.m = tile.rows, .n = tile.keys, .k = d}, {s.queries, d},
               {s.keys + tile.first_key * d, d, true}, s.scores, tile.stride());
      if (p.scale <= 0) ScaleScores(p.scale, tile, s.scores);
      if (p.softcap > 0) CapScores(p, tile, s.scores);
      body(tile);
    }
  }
}

int64_t StatisticIndex(const AttentionProblem& p, const Tile& tile, int64_t row) {
  return (tile.sample * p.heads + tile.head) * p.length + tile.first + row;
}

// Calls `body(at, factor)` for a row up to `tile.reach(row)`, with each element's dropout factor.
template <typename Body>
HWY_INLINE void ForDropoutFactors(const AttentionProblem& p, const Tile& tile, int64_t row,
                                  Body body) {
  const int64_t reach = tile.reach(row);
  if (p.dropout.probability == 0) {
    for (FullVector at; at.index < reach; at.index += kLanes) body(at, Real(1.0F));
    return;
  }
  const uint64_t key = p.DropoutKey(tile.sample, tile.head, tile.first + row);
  for (FullVector at; at.index < reach; at.index += kLanes) {
    body(at, FromIndex(at, [&](int64_t i) { return p.dropout.Factor(key, tile.first_key + i); }));
  }
}

// Sets a row's masked entries to `masked` up to `tile.reach(row)`, and to zero beyond.
HWY_INLINE float* MaskRow(float* matrix, const Tile& tile, int64_t row, float masked) {
  float* values = matrix + row * tile.stride();
  std::fill_n(values, tile.seen[row].begin, masked);
  FullVector at{tile.reach(row) - kLanes};
  const Tail seen{.count = tile.seen[row].end - at.index};
  at.Store(seen.Padded(at.Load(values), masked), values);
  for (at.index += kLanes; at.index < tile.keys; at.index += kLanes) at.Store(Real(), values);
  return values;
}

// Each step goes over all rows before the next starts, so that the rows' latencies overlap.
template <typename T>
void ForwardTile(const kernels::AttentionForward& k, const Tile& tile,
                 const AttentionScratch::Buffers& s) {
  const AttentionProblem& p = k.problem;
  const float scale = PendingScale(p);
  std::array<float, AttentionScratch::kMostTileRows> largest;
  std::array<float, AttentionScratch::kMostTileRows> sums;
  for (int64_t row = 0; row < tile.rows; ++row) {
    largest[row] = MaxOver(MaskRow(s.scores, tile, row, -INFINITY), tile.reach(row));
  }
  for (int64_t row = 0; row < tile.rows; ++row) {
    float* scores = s.scores + row * tile.stride();
    sums[row] = SumOver(tile.reach(row), [=, shift = largest[row]](auto at) {
      const Real power = Exp((at.Load(scores) - shift) * scale);
      at.Store(power, scores);
      return power;
    });
    if (p.dropout.probability == 0) continue;
    ForDropoutFactors(p, tile, row,
                      [&](auto at, Real factor) { at.Store(at.Load(scores) * factor, scores); });
  }
  ForVectors(0, tile.rows, [&](auto at) {
    at.Store(at.Load(largest.data()) * scale + Log(at.Load(sums.data())),
             k.log_sum_exp.data<float>() + StatisticIndex(p, tile, 0));
  });

  const int64_t d = p.head_dim;
  Multiply({.m = tile.rows, .n = d, .k = tile.keys}, {s.scores, tile.stride()},
           {s.values + tile.first_key * d, d}, s.result, d);
  const auto output = HeadOf<T>(k.output, p, tile.sample, tile.head);
  for (int64_t row = 0; row < tile.rows; ++row) {
    ForVectors(
        0, d,
        [inverse = 1 / sums[row], from = s.result + row * d,
         to = output.row(tile.first + row)](auto at) { at.Store(at.Load(from) * inverse, to); });
  }
}

template <typename T>
void BackwardTile(const kernels::AttentionBackward& k, const Tile& tile,
                  const AttentionScratch::Buffers& s) {
  const AttentionProblem& p = k.problem;
  const int64_t d = p.head_dim;
  const int64_t keys = tile.keys;
  const int64_t start = tile.first_key * d;
  const int64_t stride = tile.stride();
  const auto output = HeadOf<T>(k.output, p, tile.sample, tile.head);
  HeadOf<T>(k.output_gradient, p, tile.sample, tile.head)
      .Read(tile.first, tile.rows, s.output_gradients);
  std::array<float, AttentionScratch::kMostTileRows> expected;
  for (int64_t row = 0; row < tile.rows; ++row) {
    expected[row] = SumOver(d, [&](auto at) {
      return at.Load(output.row(tile.first + row)) * at.Load(s.output_gradients + row * d);
    });
  }
  Multiply({.m = tile.rows, .n = keys, .k = d}, {s.output_gradients, d},
           {s.values + start, d, true}, s.score_gradients, stride);

  for (int64_t row = 0; row < tile.rows; ++row) {
    float* scores = MaskRow(s.scores, tile, row, -INFINITY);
    float* gradients = MaskRow(s.score_gradients, tile, row, 0);
    const float log_sum_exp = k.log_sum_exp.data<float>()[StatisticIndex(p, tile, row)];
    ForDropoutFactors(p, tile, row,
                      [=, scale = p.scale, pending = PendingScale(p), mean = expected[row],
                       cap = p.softcap](auto at, Real factor) {
                        const Real score = at.Load(scores) * pending;
                        const Real probability = Exp(score - log_sum_exp);
                        Real gradient =
                            probability * ((at.Load(gradients) * factor - mean) * scale);
                        // The slope of the cap. A masked score is infinite, and must give zero.
                        if (cap > 0)
                          gradient = gradient * Max(1.0F - score * score / (cap * cap), 0.0F);
                        at.Store(probability * factor, scores);
                        at.Store(gradient, gradients);
                      });
  }

  const GemmProblem over_queries{.m = keys, .n = d, .k = tile.rows, .accumulate = true};
  Multiply(over_queries, {s.scores, stride, true}, {s.output_gradients, d},
           s.value_gradients + start, d);
  Multiply(over_queries, {s.score_gradients, stride, true}, {s.queries, d}, s.key_gradients + start,
           d);
  Multiply({.m = tile.rows, .n = d, .k = keys}, {s.score_gradients, stride}, {s.keys + start, d},
           s.result, d);
  HeadOf<T>(k.query_gradient, p, tile.sample, tile.head, p.query_column)
      .Write(s.result, tile.first, tile.rows);
}

void RunAttentionForward(const kernels::AttentionForward& k, const KernelContext& context) {
  WithFloatType(k.query.dtype(), [&]<typename T>(T) {
    ForKeyValueHeads<T>(k, context, [&](int64_t sample, int64_t head, const auto& s) {
      ForTiles<T>(k, sample, head, s, [&](const Tile& tile) { ForwardTile<T>(k, tile, s); });
    });
  });
}

void RunAttentionBackward(const kernels::AttentionBackward& k, const KernelContext& context) {
  const AttentionProblem& p = k.problem;
  WithFloatType(k.query.dtype(), [&]<typename T>(T) {
    ForKeyValueHeads<T>(k, context, [&](int64_t sample, int64_t head, const auto& s) {
      std::fill_n(s.key_gradients, p.key_length * p.head_dim, 0.0F);
      std::fill_n(s.value_gradients, p.key_length * p.head_dim, 0.0F);
      ForTiles<T>(k, sample, head, s, [&](const Tile& tile) { BackwardTile<T>(k, tile, s); });
      HeadOf<T>(k.key_gradient, p, sample, head, p.key_column)
          .Write(s.key_gradients, 0, p.key_length);
      HeadOf<T>(k.value_gradient, p, sample, head, p.value_column)
          .Write(s.value_gradients, 0, p.key_length);
    });
  });
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera {

TESSERA_CPU_DISPATCH(AttentionForward)
TESSERA_CPU_DISPATCH(AttentionBackward)

}  // namespace tessera
#endif
