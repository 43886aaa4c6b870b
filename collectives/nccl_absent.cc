// Stubs for a build without NCCL.
#include "tessera/collectives/nccl_transport.h"

namespace tessera {

bool NcclOrdersLaunches(bool /*wanted*/) { return false; }

absl::StatusOr<std::string> NewNcclId() {
  return absl::UnavailableError("this build has no NCCL, which several GPUs need");
}

absl::StatusOr<std::unique_ptr<Transport>> ConnectNccl(const std::string& /*id*/, int /*rank*/,
                                                       int /*size*/) {
  return NewNcclId().status();
}

}  // namespace tessera
