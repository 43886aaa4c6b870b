// NCCL: its entry points, and the validation of their arguments.
#include <nccl.h>

#include "tessera/tests/emulator/cuda_context.h"
#include "tessera/tests/emulator/injected_faults.h"
#include "tessera/tests/emulator/memory.h"
#include "tessera/tests/emulator/nccl_group.h"
#include "tessera/tests/emulator/reduction.h"

struct ncclComm {
  std::shared_ptr<tessera::emulator::Communicator> communicator;
};

namespace tessera::emulator {
namespace {

ncclResult_t Reject(ncclResult_t result, const std::string& reason) {
  Warn(reason);
  return result;
}

// The two buffers may overlap in just one way: the smaller is this rank's part of the larger.
void ResolveBuffers(const Communicator& communicator, const void* send, void* receive, Call& call) {
  const size_t part = call.bytes();
  const size_t whole = part * communicator.size();
  const size_t send_bytes = call.kind == Call::kReceive         ? 0
                            : call.kind == Call::kReduceScatter ? whole
                                                                : part;
  const size_t receive_bytes = call.kind == Call::kSend        ? 0
                               : call.kind == Call::kAllGather ? whole
                                                               : part;
  call.send = Resolve(send, send_bytes, communicator.gpu, "NCCL's send buffer");
  call.receive = Resolve(receive, receive_bytes, communicator.gpu, "NCCL's receive buffer");
  if (call.send >= call.receive + receive_bytes || call.receive >= call.send + send_bytes) return;
  const size_t own = part * communicator.rank;
  if (call.send + (call.kind == Call::kReduceScatter ? own : 0) !=
      call.receive + (call.kind == Call::kAllGather ? own : 0)) {
    Fault("a collective's buffers overlap, but are not in place for rank ", communicator.rank);
  }
}

ncclResult_t Enqueue(ncclComm_t handle, cudaStream_t stream_handle, const void* send, void* receive,
                     Call call) {
  const Communicator& communicator = *handle->communicator;
  Stream& stream = StreamOf(stream_handle);
  if (stream.gpu != communicator.gpu) {
    Fault("a communicator of GPU ", communicator.gpu, " was given a stream of GPU ", stream.gpu);
  }
  if (call.peer < 0 || call.peer >= communicator.size()) {
    return Reject(ncclInvalidArgument, absl::StrCat("there is no rank ", call.peer));
  }
  if (call.reduction == ncclAvg && communicator.size() == 1) {
    Fault("ncclAvg cannot be trusted on one rank");
  }
  if (const ncclResult_t error = communicator.error) return error;
  if (call.count == 0 && call.is_collective()) return ncclSuccess;
  ResolveBuffers(communicator, send, receive, call);
  AddToGroup(handle->communicator, stream, call);
  return ncclSuccess;
}

}  // namespace

extern "C" {

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  switch (result) {
    case ncclSuccess: return "no error";
    case ncclInvalidArgument: return "invalid argument";
    case ncclInvalidUsage: return "invalid usage";
    default: return "an error that the emulator never returns";
  }
}

const char* ncclGetLastError(ncclComm_t /*handle*/) {
  thread_local std::string text;
  text = LastWarning();
  return text.c_str();
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = NewUniqueId();
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int size, ncclUniqueId id, int rank) {
  if (rank < 0 || rank >= size) {
    return Reject(ncclInvalidArgument, absl::StrCat("there is no rank ", rank, " among ", size));
  }
  std::shared_ptr<Communicator> communicator = Join(id, rank, size, CurrentGpu());
  if (communicator == nullptr) return ncclInvalidUsage;
  *handle = new ncclComm{std::move(communicator)};
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  BlockIf(InjectedFault::kStuckNcclDestroy);
  if (handle == nullptr) return ncclSuccess;
  Scheduler::Get().Synchronize(handle->communicator->last_operation);
  delete handle;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  if (handle != nullptr) handle->communicator->aborted = true;
  return ncclCommDestroy(handle);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* error) {
  BlockIf(InjectedFault::kStuckNcclQuery);
  *error = handle->communicator->error;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  OpenGroup();
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  BlockIf(InjectedFault::kStuckNcclGroup);
  return CloseGroup() ? ncclSuccess : Reject(ncclInvalidUsage, "no group is open");
}

ncclResult_t ncclAllGather(const void* send, void* receive, size_t count, ncclDataType_t type,
                           ncclComm_t handle, cudaStream_t stream) {
  return Enqueue(handle, stream, send, receive, {Call::kAllGather, DTypeFromNccl(type), count});
}

ncclResult_t ncclReduceScatter(const void* send, void* receive, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
  return Enqueue(handle, stream, send, receive,
                 {Call::kReduceScatter, DTypeFromNccl(type), count, reduction});
}

ncclResult_t ncclAllReduce(const void* send, void* receive, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
  return Enqueue(handle, stream, send, receive,
                 {Call::kAllReduce, DTypeFromNccl(type), count, reduction});
}

ncclResult_t ncclSend(const void* send, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t handle, cudaStream_t stream) {
  return Enqueue(handle, stream, send, nullptr,
                 {.kind = Call::kSend, .dtype = DTypeFromNccl(type), .count = count, .peer = peer});
}

ncclResult_t ncclRecv(void* receive, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
                      cudaStream_t stream) {
  return Enqueue(
      handle, stream, nullptr, receive,
      {.kind = Call::kReceive, .dtype = DTypeFromNccl(type), .count = count, .peer = peer});
}

}  // extern "C"
}  // namespace tessera::emulator
