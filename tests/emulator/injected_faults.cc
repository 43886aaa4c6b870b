#include "tessera/tests/emulator/injected_faults.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <string>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tessera/tests/emulator/emulator.h"
#include "tessera/tests/emulator/fault.h"
#include "tessera/tests/emulator/settings.h"

namespace tessera::emulator {
namespace {

// In the order of `InjectedFault`.
constexpr std::array kFaultNames = {"no-cudnn",
                                    "cudnn-refuses",
                                    "cudnn-greedy",
                                    "cudnn-ignores-modifiers",
                                    "wrong-attention-forward",
                                    "wrong-attention-backward",
                                    "wrong-convolution",
                                    "wrong-cublaslt",
                                    "no-cublaslt-algorithm",
                                    "wrong-batched-gemm",
                                    "batched-gemm-refuses",
                                    "no-virtual-memory",
                                    "hidden-pid",
                                    "stuck-event-query",
                                    "stuck-event-wait",
                                    "stuck-driver",
                                    "stuck-nccl-query",
                                    "stuck-nccl-group",
                                    "stuck-nccl-destroy"};

std::atomic<uint32_t>& ActiveFaults() {
  static std::atomic<uint32_t> faults = GetSettings().faults;
  return faults;
}

}  // namespace

uint32_t ParseFaults(std::string_view names) {
  uint32_t faults = 0;
  for (const auto name : absl::StrSplit(std::string(names), ',', absl::SkipEmpty())) {
    const auto* known = std::find(kFaultNames.begin(), kFaultNames.end(), name);
    if (known == kFaultNames.end()) {
      Fault("'", name, "' is not a fault; choose from ", absl::StrJoin(kFaultNames, ", "));
    }
    faults |= 1U << (known - kFaultNames.begin());
  }
  return faults;
}

bool IsInjected(InjectedFault fault) {
  return (ActiveFaults() & (1U << static_cast<int>(fault))) != 0;
}

void BlockIf(InjectedFault fault) {
  while (IsInjected(fault)) pause();
}

ScopedFaults::ScopedFaults(std::string_view names)
    : previous_(ActiveFaults().exchange(ParseFaults(names))) {}

ScopedFaults::~ScopedFaults() { ActiveFaults() = previous_; }

}  // namespace tessera::emulator
