#include "tessera/runtime/cli/lora_flags.h"

#include <algorithm>

#include "tessera/runtime/cli/list_flag.h"
#include "tessera/tensor/status.h"

namespace tessera {

std::vector<Flag> LoraFlags::List() {
  std::vector<Flag> flags = {
      CountFlag("lora-rank", "Freeze the model, and train LoRA adapters of this rank", rank, 1,
                4096),
      NumberFlag("lora-alpha", "Their output is scaled by this over the rank (twice the rank)",
                 alpha, {.high = 1e6, .low_is_allowed = false}),
      NamesFlag("lora-targets", "The layers that get them (all linear layers of the blocks)",
                targets),
      NumberFlag("lora-dropout", "On their inputs (0)", dropout, {.high = 0.999})};
  flags.back().may_change = true;
  return flags;
}

absl::Status LoraFlags::Resolve() {
  if (rank) {
    if (targets == std::vector<std::string>{"all-linear"}) targets.clear();  // peft's word.
    std::ranges::sort(targets);
    alpha = alpha.value_or(2 * *rank);
    return absl::OkStatus();
  }
  for (const Flag& flag : List()) {
    if (!flag.show().empty()) return Refusal("--", flag.name, " needs --lora-rank");
  }
  return absl::OkStatus();
}

std::optional<lora::Options> LoraFlags::ToOptions() const {
  if (!rank) return std::nullopt;
  return lora::Options{*rank, alpha, static_cast<float>(dropout.value_or(0)), targets};
}

}  // namespace tessera
