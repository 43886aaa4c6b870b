#include "tessera/tests/emulator/reduction.h"

#include <algorithm>
#include <cstring>

#include "tessera/tests/emulator/fault.h"

namespace tessera::emulator {
namespace {

// `Wide` is the type in which one step is computed.
template <typename T, typename Wide>
void ReduceAs(ncclRedOp_t reduction, size_t count, std::span<const std::byte* const> parts,
              std::byte* result) {
  const auto round = [](Wide value) { return static_cast<Wide>(static_cast<T>(value)); };
  const Wide scale = reduction == ncclAvg ? round(Wide{1} / static_cast<Wide>(parts.size())) : 1;
  for (size_t at = 0; at < count * sizeof(T); at += sizeof(T)) {
    const auto load = [&](const std::byte* part) {
      T value;
      std::memcpy(&value, part + at, sizeof value);
      return round(static_cast<Wide>(value) * scale);
    };
    Wide total = load(parts.front());
    for (const std::byte* part : parts.subspan(1)) {
      const Wide value = load(part);
      total = reduction == ncclMax   ? std::max(total, value)
              : reduction == ncclMin ? std::min(total, value)
                                     : round(total + value);
    }
    const auto stored = static_cast<T>(total);
    std::memcpy(result + at, &stored, sizeof stored);
  }
}

}  // namespace

DType DTypeFromNccl(ncclDataType_t type) {
  switch (type) {
    case ncclFloat32: return kFloat32;
    case ncclBfloat16: return kBFloat16;
    case ncclInt32: return kInt32;
    case ncclInt64: return kInt64;
    case ncclUint8: return kUInt8;
    default: Fault("NCCL's type ", static_cast<int>(type), " is not emulated");
  }
}

const char* ReductionName(ncclRedOp_t reduction) {
  switch (reduction) {
    case ncclSum: return "sum";
    case ncclAvg: return "average";
    case ncclMax: return "maximum";
    case ncclMin: return "minimum";
    default: Fault("NCCL's reduction ", static_cast<int>(reduction), " is not emulated");
  }
}

void Reduce(ncclRedOp_t reduction, DType dtype, size_t count,
            std::span<const std::byte* const> parts, std::byte* result) {
  if (reduction == ncclAvg && !IsFloating(dtype)) Fault("an average of integers is not emulated");
  switch (dtype) {
    case kFloat32: return ReduceAs<float, float>(reduction, count, parts, result);
    case kBFloat16: return ReduceAs<BFloat16, float>(reduction, count, parts, result);
    case kInt32: return ReduceAs<int32_t, int64_t>(reduction, count, parts, result);
    case kInt64: return ReduceAs<int64_t, __int128_t>(reduction, count, parts, result);
    case kUInt8: return ReduceAs<uint8_t, int>(reduction, count, parts, result);
  }
}

}  // namespace tessera::emulator
