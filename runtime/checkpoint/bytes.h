#pragma once

#include "tessera/tensor/tensor.h"

namespace tessera {

inline Tensor AsBytes(const Tensor& tensor) {
  return {tensor.storage(), tensor.byte_offset(), {tensor.bytes()}, kUInt8};
}

}  // namespace tessera
