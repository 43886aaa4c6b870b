#pragma once

#include <concepts>
#include <cstdint>

namespace tessera {

// A scalar operand of a tensor op. As in PyTorch, type promotion follows its C++ type and not its
// value: an integer tensor times 2 is an integer tensor, and times 2.0 it is fp32.
struct Number {
  Number() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  template <std::integral T>
  Number(T value) : real(static_cast<double>(value)), whole(static_cast<int64_t>(value)) {}
  template <std::floating_point T>
  Number(T value) : real(static_cast<double>(value)), is_whole(false) {}
  // NOLINTEND(google-explicit-constructor)

  double real = 0;
  int64_t whole = 0;  // Only if `is_whole`.
  bool is_whole = true;
};

}  // namespace tessera
