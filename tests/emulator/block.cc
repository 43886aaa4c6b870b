#include "tessera/tests/emulator/block.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "tessera/tests/emulator/fault.h"
#include "tessera/tests/emulator/fiber.h"

namespace tessera::emulator {
namespace {

std::string Describe(std::source_location where) {
  return absl::StrCat(where.file_name(), ":", where.line());
}

// Threads are plain calls, one after the other on one fiber. Only a thread that has to wait keeps
// its fiber, and leaves the rest to another. So a kernel without barriers costs no switch.
class Block {
 public:
  static Block& Get() {
    static auto* const kBlock = new Block;
    return *kBlock;
  }

  bool Run(const std::function<void()>& kernel, bool descending) {
    const dim3 size = coordinates.block_size;
    if (size.x != size_.x || size.y != size_.y || size.z != size_.z || count_ == 0) Resize(size);
    kernel_ = &kernel;
    descending_ = descending;
    started_ = 0;
    met_ = false;
    SwitchTo(NextFiber());
    if (at_barrier_ > 0 || std::ranges::any_of(waiting_lanes_, std::identity())) ReportDeadlock();
    return met_;
  }

  int MeetBlock(bool vote, std::source_location where) {
    if (at_barrier_++ == 0) {
      barrier_ = where;
      votes_ = 0;
    } else if (where.line() != barrier_.line() ||
               (where.file_name() != barrier_.file_name() &&
                std::strcmp(where.file_name(), barrier_.file_name()) != 0)) {
      Fault("the threads of a block wait at different barriers, ", Describe(barrier_), " and ",
            Describe(where));
    }
    votes_ += vote ? 1 : 0;
    if (at_barrier_ == count_) {
      at_barrier_ = 0;
      for (int turn = count_ - 1; turn >= 0; --turn) Wake(InOrder(turn, count_), votes_);
    }
    return static_cast<int>(Suspend());
  }

  uint64_t MeetWarp(WarpOperation operation, uint32_t mask, uint64_t value, int source,
                    std::source_location where) {
    if ((mask >> lane() & 1U) == 0) {
      Fault("lane ", lane(), " is not in its own mask 0x", absl::Hex(mask), " at ",
            Describe(where));
    }
    Thread& thread = threads_[current_];
    thread.request = {operation, mask, value, source, where};
    const int warp = current_ / kWarpLanes;
    waiting_lanes_[warp] |= 1U << lane();
    if ((waiting_lanes_[warp] & mask) == mask) ReleaseLanes(warp, operation, mask);
    return Suspend();
  }

  int lane() const { return current_ % kWarpLanes; }

 private:
  struct WarpRequest {
    WarpOperation operation;
    uint32_t mask;
    uint64_t value;
    int source;
    std::source_location where;
  };

  struct Thread {
    Fiber* fiber;
    WarpRequest request;
    uint64_t result;
  };

  [[noreturn]] static void FiberMain() {
    Block& block = Get();
    while (true) {
      while (block.ready_.empty() && block.started_ < block.count_) {
        block.Enter(block.InOrder(block.started_++, block.count_));
        (*block.kernel_)();
      }
      block.idle_.push_back(block.running_);
      block.SwitchTo(block.NextFiber());
    }
  }

  void Resize(dim3 size) {
    size_ = size;
    count_ = static_cast<int>(size.x * size.y * size.z);
    for (int i = 0; i < count_; ++i) {
      indices_[i] = {i % size.x, i / size.x % size.y, i / size.x / size.y};
    }
  }

  int InOrder(int turn, int count) const { return descending_ ? count - 1 - turn : turn; }

  void Enter(int thread) {
    current_ = thread;
    coordinates.thread = indices_[thread];
  }

  void Wake(int thread, uint64_t result) {
    threads_[thread].result = result;
    ready_.push_back(thread);
  }

  uint64_t Suspend() {
    met_ = true;
    Thread& thread = threads_[current_];
    thread.fiber = running_;
    SwitchTo(NextFiber());
    return thread.result;
  }

  Fiber& NextFiber() {
    if (!ready_.empty()) {
      Enter(ready_.back());
      ready_.pop_back();
      return *threads_[current_].fiber;
    }
    if (started_ == count_) return home_;
    if (idle_.empty()) return fibers_.emplace_back(FiberMain);
    Fiber* fiber = idle_.back();
    idle_.pop_back();
    return *fiber;
  }

  void SwitchTo(Fiber& next) { std::exchange(running_, &next)->SwitchTo(next); }

  void ReleaseLanes(int warp, WarpOperation operation, uint32_t mask) {
    const Thread* lanes = &threads_[warp * kWarpLanes];
    uint32_t ballot = 0;
    for (uint32_t rest = mask; rest != 0; rest &= rest - 1) {
      const int lane = std::countr_zero(rest);
      const WarpRequest& request = lanes[lane].request;
      // That lane is at another synchronization point, and may still reach this one.
      if (request.mask != mask || request.operation != operation) return;
      ballot |= (request.value != 0 ? 1U : 0U) << lane;
    }
    waiting_lanes_[warp] &= ~mask;
    for (int turn = kWarpLanes - 1; turn >= 0; --turn) {
      const int lane = InOrder(turn, kWarpLanes);
      if ((mask >> lane & 1U) == 0) continue;
      const int source = lanes[lane].request.source;
      const uint64_t value =
          (mask >> source & 1U) != 0 ? lanes[source].request.value : ~uint64_t{0};
      Wake(warp * kWarpLanes + lane, operation == WarpOperation::kShuffle ? value : ballot);
    }
  }

  [[noreturn]] void ReportDeadlock() const {
    for (size_t warp = 0; warp < waiting_lanes_.size(); ++warp) {
      const uint32_t waiting = waiting_lanes_[warp];
      if (waiting == 0) continue;
      const WarpRequest& request = threads_[warp * kWarpLanes + std::countr_zero(waiting)].request;
      Fault("not every lane of the mask 0x", absl::Hex(request.mask), " takes part at ",
            Describe(request.where), "; lanes 0x", absl::Hex(waiting), " of warp ", warp, " wait");
    }
    Fault("only ", at_barrier_, " of a block's ", count_, " threads reach the barrier at ",
          Describe(barrier_));
  }

  const std::function<void()>* kernel_ = nullptr;
  dim3 size_;
  int count_ = 0;
  bool descending_ = false;
  std::array<uint3, kMostBlockThreads> indices_{};
  std::array<Thread, kMostBlockThreads> threads_{};
  int started_ = 0;
  int current_ = 0;
  bool met_ = false;
  std::vector<int> ready_;  // A stack, so that a warp goes on before those that a barrier released.

  std::array<uint32_t, kMostBlockThreads / kWarpLanes> waiting_lanes_{};
  int at_barrier_ = 0;
  int votes_ = 0;
  std::source_location barrier_;

  Fiber home_;
  std::deque<Fiber> fibers_;
  std::vector<Fiber*> idle_;
  Fiber* running_ = &home_;
};

}  // namespace

bool RunBlock(const std::function<void()>& kernel, bool descending) {
  return Block::Get().Run(kernel, descending);
}

int MeetBlock(bool vote, std::source_location where) { return Block::Get().MeetBlock(vote, where); }

uint64_t MeetWarp(WarpOperation operation, uint32_t mask, uint64_t value, int source,
                  std::source_location where) {
  return Block::Get().MeetWarp(operation, mask, value, source, where);
}

int CurrentLane() { return Block::Get().lane(); }

}  // namespace tessera::emulator
