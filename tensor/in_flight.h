#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "tessera/tensor/device.h"
#include "tessera/tensor/storage.h"

namespace tessera {

// Keeps memory alive while a stream other than the compute stream uses it. That stream is done with
// it at `event`.
struct InFlight {
  std::vector<std::shared_ptr<Storage>> storages;
  Event event;

  explicit operator bool() const { return static_cast<bool>(event); }

  // Makes the compute stream wait for this event only, then drops the storages. Call it at a fixed
  // point in the program.
  void Retire(Stream& compute, const char* reason) {
    compute.Wait(std::exchange(event, {}), reason);
    storages.clear();
  }
};

}  // namespace tessera
