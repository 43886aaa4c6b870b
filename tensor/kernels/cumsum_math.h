// Cumulative sums. Lines are cut into chunks, with a thread for each. The chunks' totals are summed
// cumulatively by the same method, and each chunk then starts from the total of those before it.
#pragma once

#include "tessera/tensor/kernels/elements.h"
#include "tessera/tensor/kernels/general.h"

namespace tessera::kernels {

// The totals of chunks, as [outer, chunks, inner], with the interface of `Elements`.
template <typename Real>
struct ChunkTotals {
  template <typename>
  TESSERA_HOST_DEVICE Real Get(int64_t i) const {
    return data[i];
  }
  TESSERA_HOST_DEVICE void Set(int64_t i, Real value) const { data[i] = value; }

  Real* data;
};

template <typename Real, typename Values>
struct CumsumBody {
  TESSERA_HOST_DEVICE void operator()(int64_t index) const {
    const int64_t outer = index / inner / chunks;
    const int64_t first = index / inner % chunks * CumsumAlong::kChunk;
    const int64_t end = first + CumsumAlong::kChunk < length ? first + CumsumAlong::kChunk : length;
    int64_t at = (outer * length + (reverse ? length - 1 - first : first)) * inner + index % inner;
    Real sum = only_totals || first == 0 ? 0 : totals[index - inner];
    for (int64_t j = first; j < end; ++j, at += reverse ? -inner : inner) {
      sum += x.template Get<Real>(at);
      if (!only_totals) out.Set(at, sum);
    }
    if (only_totals) totals[index] = sum;
  }

  Values x, out;
  Real* totals;
  int64_t length, inner, chunks;
  bool reverse, only_totals;
};

template <typename Real, typename Values, typename ForEach>
void RunCumsum(const Values& x, const Values& out, const Shape& shape, bool reverse, Real* scratch,
               ForEach for_each) {
  const Shape chunked = shape.With(1, CeilDiv(shape[1], CumsumAlong::kChunk));
  const auto pass = [&](bool only_totals) {
    for_each(chunked.elements(), CumsumBody<Real, Values>{x, out, scratch, shape[1], shape[2],
                                                          chunked[1], reverse, only_totals});
  };
  if (chunked[1] > 1) {
    pass(/*only_totals=*/true);
    const ChunkTotals<Real> totals{scratch};
    RunCumsum(totals, totals, chunked, /*reverse=*/false, scratch + chunked.elements(), for_each);
  }
  pass(/*only_totals=*/false);
}

template <typename ForEach>
void RunGeneral(const CumsumAlong& k, ForEach for_each) {
  const auto run = [&](auto* scratch) {
    RunCumsum(Elements(k.x), Elements(k.out), k.x.shape(), k.reverse, scratch, for_each);
  };
  if (IsFloating(k.x.dtype())) {
    run(k.workspace.data<double>());
  } else {
    run(k.workspace.data<uint64_t>());  // Unsigned, so that it wraps around.
  }
}

}  // namespace tessera::kernels
