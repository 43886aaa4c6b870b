#pragma once

#include <memory>
#include <string>

#include "tessera/tensor/device.h"

namespace tessera {

// For tests:
//
//   const LeakCheck leaks(device);
//   RunOneStep();
//   EXPECT_EQ(leaks.Survivors(), "");
class LeakCheck {
 public:
  explicit LeakCheck(Device& device);

  // One line for each block, on the device or its host, that was allocated since construction and
  // has not been freed.
  std::string Survivors() const;

 private:
  std::shared_ptr<Device> device_;
  int64_t first_on_device_;
  int64_t first_on_host_;
};

}  // namespace tessera
