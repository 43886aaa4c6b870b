// NCCL. None of its types appear here, and a build without the toolkit has this header too.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "tessera/collectives/transport.h"

namespace tessera {

// Whether NCCL starts the kernels of all communicators in the order of their calls. It reads that
// setting once in a process, so only the first call can turn it on, and does if it is `wanted`.
bool NcclOrdersLaunches(bool wanted);

// An ncclUniqueId, which one rank creates and sends to all others so that they can connect.
absl::StatusOr<std::string> NewNcclId();

// Joins the ranks that hold `id`, on the GPU that this thread has opened. Blocks until all do.
absl::StatusOr<std::unique_ptr<Transport>> ConnectNccl(const std::string& id, int rank, int size);

}  // namespace tessera
