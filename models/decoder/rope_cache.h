#pragma once

#include "tessera/models/decoder/config.h"

namespace tessera {

// Keeps a RoPE table between steps, because making one waits for the device.
class RopeCache {
 public:
  explicit RopeCache(RopeRule rule) : rule_(std::move(rule)) {}

  // A table of at least `length` positions, with the frequencies for that length.
  const Tensor& Table(Device& device, int64_t length);

 private:
  RopeRule rule_;
  int64_t length_ = 0;  // Of the last request.
  ops::RopeFrequencies rope_;
  Tensor table_;
};

}  // namespace tessera
