// A grouped GEMM as batches of equal GEMMs. The rows are cut into tiles of one height, and a kernel
// turns the offsets into cuBLAS's arrays of pointers, so the host never sees them. A batch has two
// kinds of tile: one for each expert, which is staged through the workspace because it is only
// partly filled, and then rows / height full tiles, which are read in place.
//
// Forward and the input's gradient: full tile t is the rows from t * height on, times the weight of
// the first row's expert. That is wrong for the rows of any expert that starts inside it. Those are
// that expert's staged tile, whose result is copied over them. Expert 0 starts inside no tile, so
// its staged tile takes the rows after the last full tile instead.
//
// The weight's gradient: a tile must not mix experts, so each expert's rows are cut from its own
// start. What is left over is its staged tile, which is padded with zeros and multiplied straight
// into the gradient. Full tiles give partial sums, which a kernel adds in order.
#include "tessera/tensor/cuda/grouped_gemm_paths.h"
#include "tessera/tensor/cuda/merge_runs.cuh"
#include "tessera/tensor/cuda/sweep.cuh"

namespace tessera::cuda {
namespace {

// Equal blocks of memory, such as rows or the experts' weights.
struct Blocks {
  __device__ uintptr_t operator[](int64_t index) const {
    return reinterpret_cast<uintptr_t>(first) + index * bytes;
  }

  void* first;
  int64_t bytes;
};

// The kernels only compute addresses from this, and never follow them.
struct Tiling {
  int64_t experts, height, full_tiles, round_tiles;
  Blocks a_rows, b_rows, staged_a_rows, staged_b_rows, weights, partial_sums;
};

// The rows in a staged tile.
struct StagedRows {
  int32_t first, count;
};

// The last expert for a row that has none.
__device__ int64_t ExpertOfRow(const int32_t* offsets, int64_t experts, int64_t row) {
  return CountBelow(offsets, 1, experts, static_cast<int32_t>(row + 1));
}

__device__ StagedRows RowsBetween(int64_t first, int64_t end) {
  return {static_cast<int32_t>(first), static_cast<int32_t>(end > first ? end - first : 0)};
}

__global__ void ListGemmTilesKernel(Tiling t, const int32_t* offsets, StagedRows* staged,
                                    uintptr_t* a, uintptr_t* b, uintptr_t* weights) {
  Team::OfGrid().ForEach(t.experts, [&](int64_t i) {
    const int64_t first = i == 0 ? t.full_tiles * t.height : offsets[i];
    const int64_t expert = i == 0 ? ExpertOfRow(offsets, t.experts, first) : i;
    const int64_t end = offsets[expert + 1];
    staged[i] = RowsBetween(first, i == 0 ? end : std::min(end, RoundUp(first, t.height)));
    a[i] = t.staged_a_rows[i * t.height];
    b[i] = t.staged_b_rows[i * t.height];
    weights[i] = t.weights[expert];
  });
  Team::OfGrid().ForEach(t.full_tiles, [&](int64_t tile) {
    const int64_t first = tile * t.height;
    a[t.experts + tile] = t.a_rows[first];
    b[t.experts + tile] = t.b_rows[first];
    weights[t.experts + tile] = t.weights[ExpertOfRow(offsets, t.experts, first)];
  });
}

// Full tiles do not overlap, so at most one holds row (t + 1) * height - 1. It is number t. If
// there is none, t has the owner -1, and its partial sum is ignored.
__global__ void ListGradientTilesKernel(Tiling t, const int32_t* offsets, StagedRows* staged,
                                        int32_t* owners, uintptr_t* a, uintptr_t* b,
                                        uintptr_t* sums) {
  Team::OfGrid().ForEach(t.experts, [&](int64_t expert) {
    const int64_t end = offsets[expert + 1];
    staged[expert] = RowsBetween(end - (end - offsets[expert]) % t.height, end);
    a[expert] = t.staged_a_rows[expert * t.height];
    b[expert] = t.staged_b_rows[expert * t.height];
    sums[expert] = t.weights[expert];
  });
  Team::OfGrid().ForEach(t.full_tiles, [&](int64_t tile) {
    const int64_t row = (tile + 1) * t.height - 1;
    const int64_t expert = ExpertOfRow(offsets, t.experts, row);
    const int64_t first = row - (row - offsets[expert]) % t.height;
    const bool is_full = first + t.height <= offsets[expert + 1];
    owners[tile] = is_full ? static_cast<int32_t>(expert) : -1;
    a[t.experts + tile] = t.a_rows[is_full ? first : 0];
    b[t.experts + tile] = t.b_rows[is_full ? first : 0];
    sums[t.experts + tile] = t.partial_sums[tile % t.round_tiles];
  });
}

enum class Staging : uint8_t { kIn, kInWithZeros, kOut };

// Moves words of four bytes, whatever the dtype. A row of the sweep is a row of the staged tiles.
__global__ void StageRowsKernel(RowSweep<kLanes<float>> sweep, const StagedRows* staged,
                                int64_t height, float* matrix, float* tiles, Staging staging) {
  sweep.ForEach([&](int64_t row, auto at) {
    const StagedRows rows = staged[row / height];
    float* in_tile = tiles + row * sweep.columns();
    if (row % height < rows.count) {
      float* in_matrix = matrix + (rows.first + row % height) * sweep.columns();
      const bool out = staging == Staging::kOut;
      at.Store(at.Load(out ? in_tile : in_matrix), out ? in_matrix : in_tile);
    } else if (staging == Staging::kInWithZeros) {
      at.Store(0, in_tile);
    }
  });
}

// A thread takes the same elements of every expert's gradient, so skew does not unbalance them.
__global__ void AddPartialSumsKernel(Sweep<kLanes<float>> sweep, int64_t elements,
                                     const int32_t* owners, int64_t tiles,
                                     const float* partial_sums, float* gradients) {
  sweep.ForEach([&](auto at) {
    for (int64_t tile = 0; tile < tiles; ++tile) {
      if (owners[tile] < 0) continue;
      float* gradient = gradients + owners[tile] * elements;
      at.Store(at.Load(gradient) + at.Load(partial_sums + tile * elements), gradient);
    }
  });
}

class BatchedTiles {
 public:
  BatchedTiles(const KernelContext& context, const GroupedCall& call)
      : context_(context), call_(call), plan_(call.problem) {
    BlasOf(context).UseWorkspace(Scratch(plan_.blas), plan_.blas.bytes);
  }

  void MultiplyByWeights() const {
    const GroupedProblem& p = call_.problem;
    const Tiling t = MakeTiling();
    const int64_t tiles = p.experts + plan_.full_tiles;
    LaunchKernel(context_, ListGemmTilesKernel, GridFor(tiles), t, call_.offsets,
                 Scratch<StagedRows>(plan_.staged_rows), Scratch<uintptr_t>(plan_.a_pointers),
                 Scratch<uintptr_t>(plan_.b_pointers), Scratch<uintptr_t>(plan_.weight_pointers));
    Stage(t.a_rows, t.staged_a_rows, Staging::kIn);
    if (p.accumulate) Stage(t.b_rows, t.staged_b_rows, Staging::kIn);
    const GemmOutput weights = Pointers(plan_.weight_pointers, 0, p.dtype, p.inputs());
    BlasOf(context_).MultiplyThroughPointers(
        {.m = t.height,
         .n = p.b_columns,
         .k = p.a_columns,
         .batch = tiles,
         .accumulate = p.accumulate},
        Pointers(plan_.a_pointers, 0, p.dtype, p.a_columns).Plain(),
        p.kind == GroupedKind::kForward ? weights.Transposed() : weights.Plain(),
        Pointers(plan_.b_pointers, 0, p.dtype, p.b_columns));
    Stage(t.b_rows, t.staged_b_rows, Staging::kOut);
  }

  void SumWeightGradients() const {
    const GroupedProblem& p = call_.problem;
    const Tiling t = MakeTiling();
    auto* owners = Scratch<int32_t>(plan_.owners);
    LaunchKernel(context_, ListGradientTilesKernel, GridFor(p.experts + t.full_tiles), t,
                 call_.offsets, Scratch<StagedRows>(plan_.staged_rows), owners,
                 Scratch<uintptr_t>(plan_.a_pointers), Scratch<uintptr_t>(plan_.b_pointers),
                 Scratch<uintptr_t>(plan_.weight_pointers));
    Stage(t.a_rows, t.staged_a_rows, Staging::kInWithZeros);
    Stage(t.b_rows, t.staged_b_rows, Staging::kInWithZeros);
    const auto multiply = [&](int64_t first, int64_t tiles, bool accumulate) {
      BlasOf(context_).MultiplyThroughPointers(
          {.m = p.b_columns,
           .n = p.a_columns,
           .k = t.height,
           .batch = tiles,
           .accumulate = accumulate},
          Pointers(plan_.b_pointers, first, p.dtype, p.b_columns).Transposed(),
          Pointers(plan_.a_pointers, first, p.dtype, p.a_columns).Plain(),
          Pointers(plan_.weight_pointers, first, kFloat32, p.a_columns));
    };
    multiply(0, p.experts, p.accumulate);
    for (int64_t done = 0; done < t.full_tiles; done += t.round_tiles) {
      const int64_t tiles = std::min(t.round_tiles, t.full_tiles - done);
      multiply(p.experts + done, tiles, /*accumulate=*/false);
      LaunchSweep(context_, AddPartialSumsKernel, {p.weight_elements(), /*aligned=*/true},
                  p.weight_elements(), owners + done, tiles, Scratch<float>(plan_.partial_sums),
                  reinterpret_cast<float*>(call_.weights));
    }
  }

 private:
  template <typename T = void>
  T* Scratch(const Region& region) const {
    return region.Within<T>(call_.workspace);
  }

  GemmOutput Pointers(const Region& array, int64_t first, DType dtype, int64_t stride) const {
    return {Scratch<uintptr_t>(array) + first, dtype, stride};
  }

  Tiling MakeTiling() const {
    const GroupedProblem& p = call_.problem;
    return {.experts = p.experts,
            .height = plan_.height,
            .full_tiles = plan_.full_tiles,
            .round_tiles = plan_.round_tiles,
            .a_rows = {call_.a, p.a_row_bytes()},
            .b_rows = {call_.b, p.b_row_bytes()},
            .staged_a_rows = {Scratch(plan_.staged_a), p.a_row_bytes()},
            .staged_b_rows = {Scratch(plan_.staged_b), p.b_row_bytes()},
            .weights = {call_.weights, p.weight_bytes()},
            .partial_sums = {Scratch(plan_.partial_sums), p.weight_bytes()}};
  }

  void Stage(const Blocks& rows, const Blocks& staged_rows, Staging staging) const {
    LaunchSweep(context_, StageRowsKernel,
                {call_.problem.experts * plan_.height, rows.bytes / SizeOf(kFloat32), true},
                Scratch<StagedRows>(plan_.staged_rows), plan_.height,
                static_cast<float*>(rows.first), static_cast<float*>(staged_rows.first), staging);
  }

  const KernelContext& context_;
  const GroupedCall& call_;
  GroupedGemmPlan plan_;
};

}  // namespace

void RunBatchedTiles(const KernelContext& context, const GroupedCall& call) {
  const BatchedTiles tiles(context, call);
  if (call.problem.writes_weights()) {
    tiles.SumWeightGradients();
  } else {
    tiles.MultiplyByWeights();
  }
}

}  // namespace tessera::cuda
