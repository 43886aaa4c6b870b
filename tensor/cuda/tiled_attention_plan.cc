#include "tessera/tensor/cuda/tiled_attention_plan.h"

#include <algorithm>

namespace tessera::cuda {

TiledAttentionPlan::TiledAttentionPlan(const kernels::AttentionProblem& p, DType dtype,
                                       bool backward) {
  if (p.batch * p.length * p.heads == 0) return;
  units = p.batch * p.key_value_heads;
  padded_length = RoundUp(p.key_length, kKeyMultiple);
  // Short tiles waste less on the masked half of the diagonal; tall ones multiply faster.
  tile_length = std::min<int64_t>(p.length, p.length <= 1024 ? 128 : 256);

  // A round has just enough scores to make its launch overhead negligible.
  constexpr int64_t kRoundScores = int64_t{1} << 25;
  constexpr int64_t kMostRoundUnits = 4096;
  // A tile's keys are rounded outwards at both ends.
  const int64_t tile_keys =
      std::min(padded_length, RoundUp(p.MostKeysOf(tile_length), kKeyMultiple) + kKeyMultiple);
  const int64_t unit_scores = tile_length * p.group() * tile_keys;
  // With a narrow window, the packed heads take more memory than the scores. So a round takes only
  // as many more units as fit in the memory that it would have without the window.
  const int64_t unwindowed_scores = tile_length * p.group() * padded_length;
  const auto unit_bytes = [&](int64_t scores) {
    const int64_t size = SizeOf(dtype);
    const int64_t directions = backward ? 2 : 1;
    return directions * scores * (dtype == kFloat32 ? size : size + SizeOf(kFloat32)) +
           directions * p.length * p.group() * p.head_dim * size +
           2 * padded_length * p.head_dim * (size + (backward ? SizeOf(kFloat32) : 0));
  };
  const auto even_round = [&](int64_t most) {
    return CeilDiv(units, CeilDiv(units, std::clamp<int64_t>(most, 1, kMostRoundUnits)));
  };
  round_units = even_round(even_round(kRoundScores / unwindowed_scores) *
                           unit_bytes(unwindowed_scores) / unit_bytes(unit_scores));

  const int64_t query_count = round_units * p.length * p.group() * p.head_dim;
  const int64_t key_count = round_units * padded_length * p.head_dim;
  const int64_t score_count = round_units * unit_scores;
  blas = Take(BlasWorkspaceBytes(static_cast<double>(score_count) * p.head_dim), kUInt8);
  queries = Take(query_count, dtype);
  keys = Take(key_count, dtype);
  values = Take(key_count, dtype);
  scores = Take(score_count, kFloat32);
  // In fp32 these are computed in place.
  probabilities = dtype == kFloat32 ? scores : Take(score_count, dtype);
  if (!backward) return;
  output_gradients = Take(query_count, dtype);
  probability_gradients = Take(score_count, kFloat32);
  score_gradients = dtype == kFloat32 ? probability_gradients : Take(score_count, dtype);
  key_gradients = Take(key_count, kFloat32);
  value_gradients = Take(key_count, kFloat32);
}

}  // namespace tessera::cuda
