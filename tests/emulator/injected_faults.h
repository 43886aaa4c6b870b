// Failures of NVIDIA's libraries that a test can ask for, to reach the code that falls back.
#pragma once

#include <cstdint>
#include <string_view>

namespace tessera::emulator {

enum class InjectedFault : uint8_t {
  kNoCudnn,
  kCudnnRefuses,
  kCudnnGreedy,
  kCudnnIgnoresModifiers,
  kWrongAttentionForward,
  kWrongAttentionBackward,
  kWrongConvolution,
  kWrongCublasLt,
  kNoCublasLtAlgorithm,
  kWrongBatchedGemm,
  kBatchedGemmRefuses,
  kNoVirtualMemory,
  kHiddenPid,
  kStuckEventQuery,
  kStuckEventWait,
  kStuckDriver,
  kStuckNcclQuery,
  kStuckNcclGroup,
  kStuckNcclDestroy,
};

// A bit for each of the comma-separated names. An unknown name ends the process.
uint32_t ParseFaults(std::string_view names);

// Any thread may ask.
bool IsInjected(InjectedFault fault);

// Never returns if `fault` is injected.
void BlockIf(InjectedFault fault);

// What to multiply a result by: 1, unless `fault` is injected.
inline float ErrorFactor(InjectedFault fault) { return IsInjected(fault) ? 1.1F : 1.0F; }

}  // namespace tessera::emulator
