#pragma once

#include "absl/strings/str_cat.h"
#include "tessera/autograd/module.h"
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
  }

  // "135M parameters", or "139M parameters (4884480 trainable)".
  std::string ToString() const {
    return absl::StrCat(FormatCount(static_cast<double>(all)), " parameters",
                        has_frozen ? absl::StrCat(" (", trainable, " trainable)") : "");
  }

  int64_t all = 0;
  int64_t trainable = 0;
  bool has_frozen = false;  // Other than buffers.
};

}  // namespace tessera
