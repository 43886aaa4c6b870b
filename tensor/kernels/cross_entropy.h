#pragma once

#include <cmath>

#include "tessera/tensor/kernel.h"

namespace tessera::kernels {

// The cross-entropy of each row of logits and its gradient, which overwrites the logits. A row with
// a negative target is ignored: its loss, count and gradient are zero. A target of `classes` or
// more makes the row's loss NaN.
struct CrossEntropy {
  InOut logits;  // [rows, columns]; those past `classes` are padding and are left alone.
  In targets;    // int32 [rows].
  Out losses;    // fp32 [rows, 2]: the loss, and 1 for a row that counts.
  int64_t classes = 0;
  bool write_gradient = false;  // Else the logits are unchanged.
  float softcap = 0;            // If positive, a logit x counts as softcap * tanh(x / softcap).
  float z_loss = 0;  // The loss gains z_loss * logsumexp(logits)^2, of the capped logits.
  // If each rank has some of the classes: the first of this one's, and the results of
  // `LogitStatistics` on all of them, [ranks, rows, 3]. Only a target that no rank has is unknown.
  int64_t first_class = 0;
  In statistics;
  TESSERA_KERNEL(CrossEntropy, logits, targets, losses, statistics);
};

// What the other ranks need to know of this rank's classes, for each row of `CrossEntropy` that
// counts. The others get zeros.
struct LogitStatistics {
  // Of the capped logits.
  struct Row {
    float largest;
    float sum;     // Of exp(logit - largest).
    float chosen;  // The target's; NaN if it is not among the classes.
  };
  static constexpr int64_t kColumns = sizeof(Row) / sizeof(float);

  In logits;
  In targets;
  Out out;  // fp32 [rows, kColumns].
  int64_t classes = 0;
  int64_t first_class = 0;
  float softcap = 0;
  TESSERA_KERNEL(LogitStatistics, logits, targets, out);

  // Those of all classes, from each rank's, which lie `stride` apart.
  TESSERA_HOST_DEVICE static Row Merge(const Row* parts, int64_t ranks, int64_t stride) {
    Row all{.largest = parts->largest, .sum = 0, .chosen = parts->chosen};
    for (int64_t rank = 1; rank < ranks; ++rank) {
      all.largest = fmaxf(all.largest, parts[rank * stride].largest);
      all.chosen = fmaxf(all.chosen, parts[rank * stride].chosen);  // It prefers a number to NaN.
    }
    for (int64_t rank = 0; rank < ranks; ++rank) {
      all.sum += parts[rank * stride].sum * expf(parts[rank * stride].largest - all.largest);
    }
    return all;
  }
};

}  // namespace tessera::kernels
