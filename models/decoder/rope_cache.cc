#include "tessera/models/decoder/rope_cache.h"

#include <utility>

#include "tessera/autograd/ops/rope.h"

namespace tessera {

const Tensor& RopeCache::Table(Device& device, int64_t length) {
  const bool is_long_enough = table_ && &table_.device() == &device && table_.shape()[0] >= length;
  if (is_long_enough && length == length_) return table_;
  ops::RopeFrequencies rope = rule_(length);
  if (!is_long_enough || rope.frequencies != rope_.frequencies || rope.scale != rope_.scale) {
    table_ = ops::RopeTable(device, rope.frequencies, length, rope.scale);
    rope_ = std::move(rope);
  }
  length_ = length;
  return table_;
}

}  // namespace tessera
