#pragma once

#include <set>
#include <tuple>
#include <utility>

#include "absl/status/status.h"
#include "tessera/tensor/cuda/grouped_gemm_paths.h"
#include "tessera/tensor/cuda/queue.h"

namespace tessera::cuda {

// Runs one stream's grouped GEMMs, as batched tiles where that suits. It checks each kind of call
// against `RunGemmPerExpert` before first use.
class GroupedGemms {
 public:
  // `notes` gets a sentence for each choice that is made.
  explicit GroupedGemms(KernelNotes notes) : notes_(std::move(notes)) {}

  void Run(const KernelContext& context, const GroupedCall& call);

 private:
  absl::Status PrepareBatched(const KernelContext& context, const GroupedCall& call);

  KernelNotes notes_;
  absl::Status trust_;  // A wrong result disables every kind of call.
  std::set<std::tuple<GroupedKind, DType, bool>> checked_;
};

}  // namespace tessera::cuda
