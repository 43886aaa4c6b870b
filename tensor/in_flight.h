#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "tessera/tensor/device.h"
#include "tessera/tensor/storage.h"

namespace tessera {

// Memory on loan from the compute stream to another stream, which is done with it at `event`.
struct InFlight {
  std::vector<std::shared_ptr<Storage>> storages;
  Event event;

  explicit operator bool() const { return static_cast<bool>(event); }

  // Ends the loan, at a fixed point in the program: compute waits for this event and no other.
  void Retire(Stream& compute, const char* reason) {
    compute.Wait(std::exchange(event, {}), reason);
    storages.clear();
  }
};

}  // namespace tessera
