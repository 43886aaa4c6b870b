#include "tessera/runtime/cli/activation_flags.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace tessera {

Flag ActivationFlags::RecomputeFlag() {
  return {.name = "recompute",
          .help =
              "Activation checkpointing: recompute each block in backward. With =selective, "
              "keep attention outputs and most GEMM results",
          .arity = Flag::Arity::kSwitch,
          .set =
              [this](const std::string& text) {
                bool is_on = true;
                const bool selective = text == "selective";
                if (!selective && !absl::SimpleAtob(text, &is_on))
                  return "true, false or selective";
                turned_off_ = !is_on;
                policy_.recompute = selective ? Recompute::kSelective
                                    : is_on   ? Recompute::kFull
                                              : Recompute::kNone;
                return "";
              },
          .show =
              [this] {
                if (policy_.recompute == Recompute::kSelective) return "\"selective\"";
                return policy_.recompute == Recompute::kFull ? "true" : "false";
              }};
}

std::vector<Flag> ActivationFlags::LaterFlags() {
  return {CountFlag("recompute-blocks", "Recompute the first N blocks only; implies --recompute",
                    policy_.recomputed_blocks),
          SwitchFlag("offload-activations",
                     "Keep the blocks' saved activations in host memory until backward",
                     policy_.offload)};
}

// A config file never sets a flag to the value that it has already. So the `recompute = false` of a
// run's config leaves --recompute-blocks its effect, and --recompute=false undoes a config's count.
void ActivationFlags::Resolve() {
  if (turned_off_) policy_.recomputed_blocks.reset();
  if (policy_.recomputed_blocks && policy_.recompute == Recompute::kNone) {
    policy_.recompute = Recompute::kFull;
  }
}

std::string FlagsOf(const ActivationPolicy& policy) {
  std::string flags;
  if (policy.recompute != Recompute::kNone) flags += " --recompute";
  if (policy.recompute == Recompute::kSelective) flags += "=selective";
  if (policy.recomputed_blocks) {
    absl::StrAppend(&flags, " --recompute-blocks ", *policy.recomputed_blocks);
  }
  if (policy.offload) flags += " --offload-activations";
  return flags;
}

}  // namespace tessera
