// Stands in for NCCL in a build without it.
#include "tessera/collectives/nccl_transport.h"

namespace tessera {

absl::StatusOr<std::string> NewNcclId() {
  return absl::UnavailableError("this build has no NCCL, which several GPUs need");
}

absl::StatusOr<std::unique_ptr<Transport>> ConnectNccl(const std::string& /*id*/, int /*rank*/,
                                                       int /*size*/) {
  return NewNcclId().status();
}

}  // namespace tessera
