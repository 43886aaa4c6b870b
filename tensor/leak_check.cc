#include "tessera/tensor/leak_check.h"

#include "absl/strings/str_cat.h"

namespace tessera {

LeakCheck::LeakCheck(Device& device)
    : device_(device.shared_from_this()),
      first_on_device_(device.memory().allocations),
      first_on_host_(device.host().memory().allocations) {}

std::string LeakCheck::Survivors() const {
  std::string lines;
  const auto list = [&](const Device& device, int64_t first, const char* where) {
    for (const LiveBlock& block : device.Snapshot().blocks) {
      if (block.number < first) continue;
      absl::StrAppend(&lines, FormatBytes(block.bytes), ": ", block.tag.ToString(), where, "\n");
    }
  };
  list(*device_, first_on_device_, "");
  list(device_->host(), first_on_host_, ", on the host");
  return lines;
}

}  // namespace tessera
