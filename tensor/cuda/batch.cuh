// Multi-tensor launches. The table of tensors is passed as a kernel parameter, so nothing is staged
// in host memory, copied or waited for.
#pragma once

#include <array>

#include "tessera/tensor/cuda/launch.cuh"

namespace tessera::cuda {

// A list of items, each assigned a contiguous range of the grid's blocks. Take it as
// `const __grid_constant__`, or every thread gets a copy in local memory.
template <typename Item>
struct Batch {
  // Kernel parameters are limited to 4 KiB in total.
  static constexpr int kCapacity = 3968 / (sizeof(Item) + sizeof(int64_t));

  struct Share {
    const Item& item;
    int64_t block;  // Among those of the item.
  };

  __device__ Share OfThisBlock() const {
    int low = 0;
    for (int high = count; high - low > 1;) {
      const int middle = (low + high) / 2;
      if (first_blocks[middle] <= blockIdx.x) {
        low = middle;
      } else {
        high = middle;
      }
    }
    return {items[low], blockIdx.x - first_blocks[low]};
  }

  std::array<Item, kCapacity> items;
  std::array<int64_t, kCapacity> first_blocks;
  int count;
};

// Runs `kernel(batch, arguments...)` over `describe(source)` for all sources, in as few launches as
// possible. Each item has `blocks()` blocks, possibly zero.
template <typename Item, typename... Parameters, typename Sources, typename Describe,
          typename... Arguments>
void LaunchBatches(const KernelContext& context, void (*kernel)(Batch<Item>, Parameters...),
                   const Sources& sources, Describe describe, const Arguments&... arguments) {
  Batch<Item> batch{};
  int64_t blocks = 0;
  const auto flush = [&] {
    LaunchKernel(context, kernel, {.blocks = blocks}, batch, arguments...);
    batch.count = 0;
    blocks = 0;
  };
  for (const auto& source : sources) {
    const Item item = describe(source);
    if (item.blocks() == 0) continue;
    batch.items[batch.count] = item;
    batch.first_blocks[batch.count] = blocks;
    blocks += item.blocks();
    if (++batch.count == Batch<Item>::kCapacity) flush();
  }
  flush();
}

// The range of a flat item's elements that one block handles.
struct Chunk {
  static constexpr int64_t kElements = 8192;

  __device__ Chunk(int64_t block, int64_t total)
      : first(block * kElements), count(total - first < kElements ? total - first : kElements) {}

  int64_t first;
  int64_t count;
};

}  // namespace tessera::cuda
