#pragma once

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tessera/autograd/moe/sparse_mlp.h"
#include "tessera/runtime/train/progress.h"

namespace tessera {

struct ParameterCounts {
  ParameterCounts() = default;
  explicit ParameterCounts(const Module& model) {
    for (const Parameter& parameter : model.Parameters()) {
      all += parameter.shape().elements();
      if (!parameter.frozen()) trainable += parameter.shape().elements();
      has_frozen = has_frozen || (parameter.frozen() && !parameter.is_buffer());
    }
    active = all;
    model.Walk([&](const Module& module) {
      const auto* layer = dynamic_cast<const moe::SparseMlp*>(&module);
      if (layer == nullptr) return;
      const int64_t experts = layer->options().experts.count;
      for (const Parameter& stack : layer->experts().own_parameters()) {
        active -= stack.shape().elements() / experts * (experts - layer->options().top_k);
      }
    });
  }

  // "135M parameters", "139M parameters (4884480 trainable)", or "46.7B parameters (12.9B active)".
  std::string ToString() const {
    std::vector<std::string> notes;
    if (active < all) notes.push_back(FormatCount(static_cast<double>(active)) + " active");
    if (has_frozen) notes.push_back(absl::StrCat(trainable, " trainable"));
    return absl::StrCat(FormatCount(static_cast<double>(all)), " parameters",
                        notes.empty() ? "" : " (" + absl::StrJoin(notes, ", ") + ")");
  }

  int64_t all = 0;
  int64_t active = 0;  // Without the experts that a token does not take.
  int64_t trainable = 0;
  bool has_frozen = false;  // Other than buffers.
};

}  // namespace tessera
