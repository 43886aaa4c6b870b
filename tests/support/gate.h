#pragma once

#include <future>
#include <memory>

#include "tessera/tensor/launch.h"

namespace tessera::testing {

// Holds a CPU stream back until it is opened or destroyed, so that tests go by order, not by clock.
class Gate {
 public:
  explicit Gate(Stream& stream) { Launch(stream, Block{.opened = opened_.get_future().share()}); }

  void Open() { opened_ = {}; }

 private:
  struct Block {
    std::shared_future<void> opened;
    static constexpr const char* kName = "Gate";
    TESSERA_OPERANDS()
    void RunOnCpu(const KernelContext& /*context*/) const { opened.wait(); }
  };

  std::promise<void> opened_;
};

}  // namespace tessera::testing
