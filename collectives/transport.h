// What moves the bytes of a collective: MPI on the CPU, NCCL on GPUs.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "tessera/tensor/kernel.h"

namespace tessera {

// With n ranks. Except in the last, sizes are the same on all of them:
enum class CollectiveKind : uint8_t {
  kAllGather,      // `receive` is n times `send`, which may be this rank's part of it.
  kReduceScatter,  // `send` is n times `receive`, which may be this rank's part of it. Sums.
  kAllReduce,      // The same size, in place. Sums.
  kAllToAll,       // The same size, no overlap. Part j of rank i becomes part i of rank j.
  // Transfer i is with rank i % n. Its sizes are free, if the two ranks agree, and it is empty if
  // that is this rank.
  kUnevenAllToAll,
};

// One piece of a collective. Both sides have one dtype: fp32, bf16 or int64. They may be empty.
struct Transfer {
  In send;
  Out receive;
  TESSERA_OPERANDS(send, receive)
};

// Connects a fixed set of two or more ranks. All of them make the same calls in the same order.
class Transport {
 public:
  virtual ~Transport() = default;

  // Runs as a stream's task: on the CPU it returns when the data has arrived, and on CUDA when the
  // work is queued. All transfers form one operation.
  virtual void Run(const KernelContext& context, CollectiveKind kind,
                   std::span<const Transfer> transfers) = 0;

  // A failure that happened in the background, or "". The watchdog's thread calls this.
  virtual std::string PollError() { return ""; }
};

}  // namespace tessera
