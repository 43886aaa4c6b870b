// A merge sort of distinct keys, with a thread for each key. A key finds its own place by counting
// the smaller ones, so threads never wait for each other.
#pragma once

#include <algorithm>
#include <utility>

#include "tessera/tensor/cuda/launch.cuh"

namespace tessera::cuda {

// How many of the sorted keys in [begin, end) are less than `key`.
template <typename Key>
__device__ int64_t CountBelow(const Key* keys, int64_t begin, int64_t end, Key key) {
  int64_t low = begin;
  while (low < end) {
    const int64_t middle = (low + end) / 2;
    if (keys[middle] < key) {
      low = middle + 1;
    } else {
      end = middle;
    }
  }
  return low - begin;
}

// Lines of `count` keys each, in sorted runs of `width`. The last run of a line may be shorter.
struct SortedRuns {
  static constexpr int64_t kMerged = 4;  // So many runs become one in a pass.

  // After a pass that keeps at most `kept` keys of each merged run.
  SortedRuns Merged(int64_t kept) const {
    const int64_t group = kMerged * width;
    const int64_t wider = std::min(group, kept);
    return {lines, count / group * wider + std::min(count % group, wider), wider};
  }

  int64_t lines, count, width;
};

template <typename Key>
__global__ void MergeRunsKernel(const Key* keys, SortedRuns from, Key* merged, SortedRuns to) {
  Team::OfGrid().ForEach(from.lines * from.count, [&](int64_t i) {
    const int64_t line = i / from.count;
    const int64_t group = i % from.count / (SortedRuns::kMerged * from.width);
    int64_t place = 0;
    for (int64_t run = 0; run < SortedRuns::kMerged; ++run) {
      const int64_t begin = (group * SortedRuns::kMerged + run) * from.width;
      place += CountBelow(keys + line * from.count, begin, std::min(begin + from.width, from.count),
                          keys[i]);
    }
    if (place < to.width) merged[line * to.count + group * to.width + place] = keys[i];
  });
}

// Merges until each line is one run that starts with its `kept` smallest keys, and updates `runs`.
// Returns whichever of the two buffers the keys end in.
template <typename Key>
const Key* MergeRuns(const KernelContext& context, SortedRuns& runs, int64_t kept, Key* keys,
                     Key* spare) {
  while (runs.width < runs.count) {
    const SortedRuns merged = runs.Merged(kept);
    LaunchKernel(context, MergeRunsKernel<Key>, {CeilDiv(runs.lines * runs.count, kBlockThreads)},
                 keys, runs, spare, merged);
    std::swap(keys, spare);
    runs = merged;
  }
  return keys;
}

}  // namespace tessera::cuda
