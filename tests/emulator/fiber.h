#pragma once

#include <cstddef>

#include "boost/context/detail/fcontext.hpp"

namespace tessera::emulator {

// A stack and a point to resume from. Fibers switch to each other directly, all on one thread, and
// live as long as the process. Boost's own `fiber` class is not used because, on its fast back end,
// it does not tell AddressSanitizer about switches.
class Fiber {
 public:
  // The calling thread's own stack.
  Fiber() = default;
  // A new stack, on which `main` starts at the first switch. It must never return.
  explicit Fiber(void (*main)());
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  // Called on this fiber. Returns when another one switches back.
  void SwitchTo(Fiber& next);

 private:
  static void Start(boost::context::detail::transfer_t from);
  static void Arrive(boost::context::detail::transfer_t from, void* fake_stack);

  void (*main_)() = nullptr;
  boost::context::detail::fcontext_t context_ = nullptr;
  Fiber* next_ = nullptr;
  const void* stack_ = nullptr;
  size_t stack_bytes_ = 0;
};

}  // namespace tessera::emulator
