#include <algorithm>

#include "tessera/tensor/cpu/workspace.h"
#include "tessera/tensor/kernels/sort_math.h"
#include "tessera/tensor/parallel.h"

namespace tessera::cpu {
namespace {

using kernels::SortedLines;
using kernels::SortKey;

// Up to this k, as for a router or a maximum, insertion is faster than selection.
constexpr int64_t kMostInserted = 16;

// Both of these leave the line's first `kept` keys in `keys`, in order.
template <typename T>
void InsertBest(const SortedLines<T> lines, const T* start, SortKey<T>* keys) {
  std::fill_n(keys, lines.kept, lines.PaddingAt(lines.length));
  for (int64_t j = 0; j < lines.length; ++j) {
    auto key = lines.KeyAt(start, j);
    // In a short line, this branch would be mispredicted too often to pay.
    if (j > 8 * lines.kept && key > keys[lines.kept - 1]) continue;
    for (int64_t place = 0; place < lines.kept; ++place) {
      const auto held = keys[place];
      keys[place] = std::min(held, key);
      key = std::max(held, key);
    }
  }
}

// Collects candidates. Whenever `keys` is full, it keeps the best of them, and from then on admits
// only what beats the worst of those. So top-k takes linear time, whatever the input's order.
template <typename T>
void SelectBest(const SortedLines<T> lines, const T* start, SortKey<T>* keys, int64_t capacity) {
  auto bound = lines.PaddingAt(lines.length);
  int64_t count = 0;
  const auto keep_best = [&] {
    if (count == lines.kept) return;
    std::nth_element(keys, keys + lines.kept - 1, keys + count);
    bound = keys[lines.kept - 1];
    count = lines.kept;
  };
  for (int64_t j = 0; j < lines.length; ++j) {
    const auto key = lines.KeyAt(start, j);
    if (key > bound) continue;
    keys[count++] = key;
    if (count == capacity) keep_best();
  }
  keep_best();
  std::sort(keys, keys + count);
}

template <typename T>
void RunSort(const kernels::SortAlong& k, const SortedLines<T>& lines,
             const KernelContext& context) {
  const int64_t capacity = SortCapacity(k);
  ParallelFor(context, k.lines(), GrainOfRows(k.length()),
              [&](int64_t begin, int64_t end, int thread) {
                auto* keys = k.workspace.data<SortKey<T>>() + thread * ThreadSortKeys(k);
                for (int64_t line = begin; line < end; ++line) {
                  if (lines.kept <= kMostInserted) {
                    InsertBest(lines, lines.Start(line), keys);
                  } else {
                    SelectBest(lines, lines.Start(line), keys, capacity);
                  }
                  for (int64_t place = 0; place < lines.kept; ++place)
                    lines.Store(line, place, keys[place]);
                }
              });
}

}  // namespace
}  // namespace tessera::cpu

namespace tessera::kernels {

void SortAlong::RunOnCpu(const KernelContext& context) const {
  WithSortedLines(*this, [&](const auto& sorted) { cpu::RunSort(*this, sorted, context); });
}

}  // namespace tessera::kernels
