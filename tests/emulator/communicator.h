// How NCCL's ranks find each other, and what they then share.
#pragma once

#include <nccl.h>

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "tessera/tests/emulator/scheduler.h"

namespace tessera::emulator {

struct Communicator {
  int rank = 0;
  int gpu = 0;
  int tag = 0;                   // Keeps its messages apart from all others.
  std::vector<int> world_ranks;  // Each member's rank in MPI_COMM_WORLD.
  Point last_operation;          // For the thread that submits.

  std::atomic<ncclResult_t> error = ncclSuccess;
  std::atomic<bool> aborted = false;

  int size() const { return static_cast<int>(world_ranks.size()); }
};

// The process that makes an id has to be among those that join with it.
ncclUniqueId NewUniqueId();

// Blocks until all have joined. Null, on every rank, if they do not make a valid communicator.
std::shared_ptr<Communicator> Join(const ncclUniqueId& id, int rank, int size, int gpu);

// Reports why NCCL fails, and keeps the text for `ncclGetLastError`.
void Warn(const std::string& reason);
std::string LastWarning();

}  // namespace tessera::emulator
