#pragma once

#include <memory>
#include <string>

#include "tessera/tensor/backend.h"

namespace tessera::cpu {

// A queue with a thread of its own, whose kernels may use `threads` threads. After a task throws,
// later ones are dropped, and the error reaches whoever waits for a later marker.
std::unique_ptr<Queue> NewWorkerQueue(const std::string& name, int threads);

}  // namespace tessera::cpu
