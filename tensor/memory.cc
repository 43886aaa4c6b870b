#include "tessera/tensor/memory.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tessera/tensor/arithmetic.h"

namespace tessera {

const char* NameOf(MemoryCategory category) {
  switch (category) {
    case MemoryCategory::kParameterShard: return "parameter shards";
    case MemoryCategory::kGatheredParameters: return "gathered parameters";
    case MemoryCategory::kGradientShard: return "gradient shards";
    case MemoryCategory::kWholeGradient: return "whole gradients";
    case MemoryCategory::kOptimizerState: return "optimizer state";
    case MemoryCategory::kActivation: return "activations";
    case MemoryCategory::kWorkspace: return "workspace";
  }
  return "";
}

std::string MemoryTag::ToString() const {
  return owner == nullptr ? NameOf(category) : absl::StrCat(NameOf(category), " of ", *owner);
}

std::string FormatBytes(int64_t bytes) {
  const auto in = [bytes](int64_t unit) {
    return static_cast<double>(bytes) / static_cast<double>(unit);
  };
  if (bytes >= kGiB) return absl::StrFormat("%.2f GiB", in(kGiB));
  if (bytes >= kMiB) return absl::StrFormat("%.1f MiB", in(kMiB));
  if (bytes >= kKiB) return absl::StrFormat("%.1f KiB", in(kKiB));
  return absl::StrCat(bytes, " B");
}

}  // namespace tessera
