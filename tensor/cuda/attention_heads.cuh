// Moves heads between an operand of attention and their packed form; see tiled_attention_plan.h.
#pragma once

#include "tessera/tensor/cuda/sweep.cuh"

namespace tessera::cuda {

// Maps a range of units, packed as [units, packed_length, group, head_dim], to their positions in
// an operand of shape [batch, length, width].
struct HeadMap {
  int64_t first_unit, units, sample_units;
  int64_t length, packed_length, group, head_dim;
  int64_t width;

  // Where a packed row starts in the operand, or -1 if it is padding.
  __device__ int64_t OffsetOf(int64_t row) const {
    const int64_t position = row / group % packed_length;
    const int64_t unit = first_unit + row / group / packed_length;
    if (position >= length) return -1;
    const int64_t head = unit % sample_units * group + row % group;
    return (unit / sample_units * length + position) * width + head * head_dim;
  }

  template <int N>
  RowSweep<N> SweepOver(const void* operand) const {
    return {units * packed_length * group, head_dim, AreAligned(operand) && width % N == 0};
  }
};

template <typename T>
__global__ void PackHeadsKernel(RowSweep<kLanes<T>> sweep, HeadMap map, const T* operand,
                                T* packed) {
  sweep.ForEach([&](int64_t row, auto at) {
    const int64_t offset = map.OffsetOf(row);
    at.Store(offset < 0 ? at.Zeros() : at.Load(operand + offset), packed + row * map.head_dim);
  });
}

template <typename From, typename T>
__global__ void UnpackHeadsKernel(RowSweep<kLanes<From, T>> sweep, HeadMap map, const From* packed,
                                  T* operand) {
  sweep.ForEach([&](int64_t row, auto at) {
    const int64_t offset = map.OffsetOf(row);
    if (offset >= 0) at.Store(at.Load(packed + row * map.head_dim), operand + offset);
  });
}

template <typename T>
void PackHeads(const KernelContext& context, const HeadMap& map, const T* operand, T* packed) {
  LaunchSweep(context, PackHeadsKernel<T>, map.SweepOver<kLanes<T>>(operand), map, operand, packed);
}

template <typename From, typename T>
void UnpackHeads(const KernelContext& context, const HeadMap& map, const From* packed, T* operand) {
  LaunchSweep(context, UnpackHeadsKernel<From, T>, map.SweepOver<kLanes<From, T>>(operand), map,
              packed, operand);
}

}  // namespace tessera::cuda
