#include "tessera/collectives/nccl_transport.h"

#include <nccl.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <string_view>

#include "tessera/tensor/cuda/context.h"
#include "tessera/tensor/cuda/driver_call.h"
#include "tessera/tensor/error.h"

namespace tessera {
namespace {

std::string DescribeNcclFailure(ncclResult_t result, const char* action) {
  const std::string detail = ncclGetLastError(nullptr);
  return absl::StrCat("NCCL failed to ", action, ": ", ncclGetErrorString(result),
                      detail.empty() ? "" : ": ", detail);
}

void CheckNccl(ncclResult_t result, const char* action) {
  TESSERA_CHECK(result == ncclSuccess, DescribeNcclFailure(result, action));
}

ncclDataType_t NcclType(DType dtype) {
  switch (dtype) {
    case kFloat32: return ncclFloat32;
    case kBFloat16: return ncclBfloat16;
    case kInt32: return ncclInt32;
    case kInt64: return ncclInt64;
    case kUInt8: break;
  }
  return ncclUint8;
}

class NcclTransport : public Transport {
 public:
  NcclTransport(const ncclUniqueId& id, int rank, int size) : size_(size) {
    CheckNccl(ncclCommInitRank(&communicator_, size, id, rank), "connect the ranks");
  }

  // ncclCommDestroy waits for queued operations, which after a failure may never finish.
  ~NcclTransport() override {
    const cuda::DriverCall call("disconnect from the other ranks");
    ncclResult_t state = ncclSuccess;
    const bool healthy = std::uncaught_exceptions() == 0 &&
                         ncclCommGetAsyncError(communicator_, &state) == ncclSuccess &&
                         state == ncclSuccess;
    const ncclResult_t result =
        healthy ? ncclCommDestroy(communicator_) : ncclCommAbort(communicator_);
    if (result != ncclSuccess) {
      std::fprintf(stderr, "NCCL failed to disconnect: %s\n", ncclGetErrorString(result));
    }
  }

  void Run(const KernelContext& context, CollectiveKind kind,
           std::span<const Transfer> transfers) override {
    CheckNccl(ncclGroupStart(), "start an NCCL group");
    ncclResult_t result = ncclSuccess;
    cudaStream_t stream = cuda::StreamOf(context);
    for (int i = 0; i < std::ssize(transfers) && result == ncclSuccess; ++i) {
      if (kind == CollectiveKind::kUnevenAllToAll) {
        result = SendAndReceive(transfers[i], i % size_, stream);
      } else if (transfers[i].send.elements() > 0) {  // All ranks leave out the same ones.
        result = Enqueue(kind, transfers[i], stream);
      }
    }
    // The NCCL group is closed even after a failure, or it would swallow this thread's later calls.
    const ncclResult_t closed = ncclGroupEnd();
    CheckNccl(result != ncclSuccess ? result : closed, "queue a collective");
  }

  std::string PollError() override {
    ncclResult_t state = ncclSuccess;
    const ncclResult_t result = ncclCommGetAsyncError(communicator_, &state);
    if (result != ncclSuccess) return DescribeNcclFailure(result, "report its state");
    return state == ncclSuccess ? "" : DescribeNcclFailure(state, "run a collective");
  }

 private:
  // The overlaps that `CollectiveKind` allows are just those that NCCL takes as being in place.
  ncclResult_t Enqueue(CollectiveKind kind, const Transfer& transfer, cudaStream_t stream) const {
    const auto& [send, receive] = transfer;
    const ncclDataType_t type = NcclType(send.dtype());
    switch (kind) {
      case CollectiveKind::kAllGather:
        return ncclAllGather(send.data(), receive.data(), send.elements(), type, communicator_,
                             stream);
      case CollectiveKind::kReduceScatter:
        return ncclReduceScatter(send.data(), receive.data(), receive.elements(), type, ncclSum,
                                 communicator_, stream);
      case CollectiveKind::kAllReduce:
        return ncclAllReduce(send.data(), receive.data(), send.elements(), type, ncclSum,
                             communicator_, stream);
      case CollectiveKind::kAllToAll:
      case CollectiveKind::kUnevenAllToAll: break;
    }
    return Exchange(transfer, stream);
  }

  // NCCL has had an all-to-all of its own only since 2.28.
  ncclResult_t Exchange(const Transfer& transfer, cudaStream_t stream) const {
    const ncclDataType_t type = NcclType(transfer.send.dtype());
    const int64_t count = transfer.send.elements() / size_;
    ncclResult_t result = ncclSuccess;
    for (int peer = 0; peer < size_ && result == ncclSuccess; ++peer) {
      const int64_t offset = peer * count * SizeOf(transfer.send.dtype());
      result = ncclSend(transfer.send.data<std::byte>() + offset, count, type, peer, communicator_,
                        stream);
      if (result != ncclSuccess) break;
      result = ncclRecv(transfer.receive.data<std::byte>() + offset, count, type, peer,
                        communicator_, stream);
    }
    return result;
  }

  ncclResult_t SendAndReceive(const Transfer& transfer, int peer, cudaStream_t stream) const {
    const auto& [send, receive] = transfer;
    if (send && send.bytes() > 0) {
      const ncclResult_t result =
          ncclSend(send.data(), send.bytes(), ncclUint8, peer, communicator_, stream);
      if (result != ncclSuccess) return result;
    }
    if (!receive || receive.bytes() == 0) return ncclSuccess;
    return ncclRecv(receive.data(), receive.bytes(), ncclUint8, peer, communicator_, stream);
  }

  int size_;
  ncclComm_t communicator_ = nullptr;
};

}  // namespace

bool NcclOrdersLaunches(bool wanted) {
  static const bool kOrders = [wanted] {
    constexpr const char* kVariable = "NCCL_LAUNCH_ORDER_IMPLICIT";
    if (wanted) setenv(kVariable, "1", /*overwrite=*/0);
    const char* setting = std::getenv(kVariable);
    int version = 0;
    try {
      return setting != nullptr && std::string_view(setting) == "1" &&
             ncclGetVersion(&version) == ncclSuccess && version >= NCCL_VERSION(2, 26, 0);
    } catch (const Error&) {
      return false;  // The library is missing, which connecting reports.
    }
  }();
  return kOrders;
}

absl::StatusOr<std::string> NewNcclId() {
  const cuda::DriverCall call("start NCCL");
  try {
    ncclUniqueId id{};
    CheckNccl(ncclGetUniqueId(&id), "make an identifier");
    return std::string(id.internal, sizeof id.internal);
  } catch (const Error& error) {
    return absl::UnavailableError(error.what());
  }
}

absl::StatusOr<std::unique_ptr<Transport>> ConnectNccl(const std::string& id, int rank, int size) {
  try {
    ncclUniqueId unique{};
    TESSERA_CHECK(id.size() == sizeof unique.internal, "an NCCL identifier has ",
                  sizeof unique.internal, " bytes, not ", id.size());
    id.copy(unique.internal, id.size());
    return std::make_unique<NcclTransport>(unique, rank, size);
  } catch (const Error& error) {
    return absl::UnavailableError(error.what());
  }
}

}  // namespace tessera
