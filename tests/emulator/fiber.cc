#include "tessera/tests/emulator/fiber.h"

#include <sys/mman.h>
#include <unistd.h>

#include "tessera/tensor/arithmetic.h"
#include "tessera/tests/emulator/fault.h"

// Null unless the program runs under AddressSanitizer.
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** fake_stack, const void* stack,
                                                  size_t bytes);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* fake_stack, const void** previous_stack,
                                                   size_t* previous_bytes);
}

namespace tessera::emulator {

namespace context = boost::context::detail;

Fiber::Fiber(void (*main)()) : main_(main), stack_bytes_(256 * kKiB) {
  void* stack = mmap(nullptr, stack_bytes_, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED) Fault("the host has no memory for a thread's stack");
  mprotect(stack, getpagesize(), PROT_NONE);
  stack_ = stack;
  // Stacks that all began at a page's end would fight over the same few sets of the cache.
  static size_t fibers = 0;
  const size_t usable = stack_bytes_ - fibers++ % 64 * 320;
  context_ = context::make_fcontext(static_cast<std::byte*>(stack) + usable, usable, Start);
}

void Fiber::SwitchTo(Fiber& next) {
  if (&next == this) return;
  next_ = &next;
  void* fake_stack = nullptr;
  if (__sanitizer_start_switch_fiber != nullptr) {
    __sanitizer_start_switch_fiber(&fake_stack, next.stack_, next.stack_bytes_);
  }
  const context::transfer_t from = context::jump_fcontext(next.context_, this);
  Arrive(from, fake_stack);
}

void Fiber::Start(context::transfer_t from) {
  Arrive(from, nullptr);
  static_cast<Fiber*>(from.data)->next_->main_();
}

void Fiber::Arrive(context::transfer_t from, void* fake_stack) {
  Fiber& previous = *static_cast<Fiber*>(from.data);
  previous.context_ = from.fctx;
  if (__sanitizer_finish_switch_fiber != nullptr) {
    __sanitizer_finish_switch_fiber(fake_stack, &previous.stack_, &previous.stack_bytes_);
  }
}

}  // namespace tessera::emulator
