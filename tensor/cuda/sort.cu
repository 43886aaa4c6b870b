// Each thread sorts a short run of a line in registers, and the runs are then merged. For top-k, a
// run keeps only its first k keys, so the work shrinks with every pass.
#include <array>

#include "tessera/tensor/cuda/merge_runs.cuh"
#include "tessera/tensor/cuda/workspace.h"
#include "tessera/tensor/kernels/sort_math.h"

namespace tessera::cuda {
namespace {

using kernels::SortedLines;
using kernels::SortKey;

// A run takes every `runs`th element of its line, so that neighbouring threads read neighbouring
// elements.
template <typename T>
__global__ void MakeRunsKernel(SortedLines<T> lines, int64_t threads, int64_t runs, int64_t width,
                               SortKey<T>* keys) {
  Team::OfGrid().ForEach(threads, [&](int64_t i) {
    const int64_t run = i / lines.inner % runs;
    const int64_t line = i / lines.inner / runs * lines.inner + i % lines.inner;
    const T* start = lines.Start(line);
    std::array<SortKey<T>, SortLayout::kRun> held;
#pragma unroll
    for (int slot = 0; slot < SortLayout::kRun; ++slot) {
      const int64_t j = run + slot * runs;
      held[slot] = j < lines.length ? lines.KeyAt(start, j) : lines.PaddingAt(j);
    }
    // A selection sort, as it indexes `held` only by constants.
    SortKey<T> least_allowed = 0;
    for (int64_t place = 0; place < width; ++place) {
      SortKey<T> least = ~SortKey<T>{0};
#pragma unroll
      for (int slot = 0; slot < SortLayout::kRun; ++slot) {
        if (held[slot] >= least_allowed && held[slot] < least) least = held[slot];
      }
      keys[(line * runs + run) * width + place] = least;
      least_allowed = least + 1;
    }
  });
}

template <typename T>
__global__ void StoreSortedKernel(SortedLines<T> lines, const SortKey<T>* keys, SortedRuns runs) {
  Team::OfGrid().ForEach(runs.lines * lines.kept, [&](int64_t i) {
    const int64_t line = i / lines.kept;
    const int64_t place = i % lines.kept;
    lines.Store(line, place, keys[line * runs.count + place]);
  });
}

template <typename T>
void RunSort(const kernels::SortAlong& k, const SortedLines<T>& lines,
             const KernelContext& context) {
  const SortLayout layout(k);
  auto* keys = layout.keys.Within<SortKey<T>>(k.workspace.data());
  const int64_t threads = k.lines() * layout.runs;
  LaunchKernel(context, MakeRunsKernel<T>, {CeilDiv(threads, kBlockThreads)}, lines, threads,
               layout.runs, layout.width, keys);
  SortedRuns runs{.lines = k.lines(), .count = layout.runs * layout.width, .width = layout.width};
  const SortKey<T>* sorted = MergeRuns(context, runs, k.kept(), keys,
                                       layout.spare_keys.Within<SortKey<T>>(k.workspace.data()));
  LaunchKernel(context, StoreSortedKernel<T>, GridFor(k.indices.elements()), lines, sorted, runs);
}

}  // namespace
}  // namespace tessera::cuda

namespace tessera::kernels {

void SortAlong::RunOnCuda(const KernelContext& context) const {
  WithSortedLines(*this, [&](const auto& sorted) { cuda::RunSort(*this, sorted, context); });
}

}  // namespace tessera::kernels
