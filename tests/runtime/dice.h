#pragma once

#include <cstdint>

#include "tessera/tensor/kernels/random.h"

namespace tessera::testing {

class Dice {
 public:
  explicit Dice(uint64_t seed) : seed_(seed) {}

  int64_t From(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(kernels::Mix(seed_, rolls_++) % (high - low + 1));
  }
  bool OneIn(int64_t count) { return From(1, count) == 1; }
  int DivisorOf(int number) {
    while (true) {
      if (const auto divisor = From(1, number); number % divisor == 0) return divisor;
    }
  }

 private:
  uint64_t seed_;
  uint64_t rolls_ = 0;
};

}  // namespace tessera::testing
