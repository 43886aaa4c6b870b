// The NCCL functions that Tessera calls, each forwarding to the library.
#include <nccl.h>

#include "tessera/tensor/cuda/shared_library.h"

namespace {

const tessera::cuda::SharedLibrary& Nccl() {
  static const tessera::cuda::SharedLibrary library("libnccl.so.2", TESSERA_NCCL_FOLDER);
  return library;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

ncclResult_t ncclGetVersion(int* version) { TESSERA_FORWARD(Nccl(), ncclResult_t, version); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) { TESSERA_FORWARD(Nccl(), ncclResult_t, id); }

ncclResult_t ncclCommInitRank(ncclComm_t* communicator, int size, ncclUniqueId id, int rank) {
  TESSERA_FORWARD(Nccl(), ncclResult_t, communicator, size, id, rank);
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  TESSERA_FORWARD(Nccl(), ncclResult_t, communicator);
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  TESSERA_FORWARD(Nccl(), ncclResult_t, communicator);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* error) {
  TESSERA_FORWARD(Nccl(), ncclResult_t, communicator, error);
}

const char* ncclGetErrorString(ncclResult_t result) {
  TESSERA_FORWARD(Nccl(), const char*, result);
}

const char* ncclGetLastError(ncclComm_t communicator) {
  TESSERA_FORWARD(Nccl(), const char*, communicator);
}

ncclResult_t ncclGroupStart() { TESSERA_FORWARD(Nccl(), ncclResult_t); }

ncclResult_t ncclGroupEnd() { TESSERA_FORWARD(Nccl(), ncclResult_t); }

ncclResult_t ncclAllGather(const void* send, void* receive, size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream) {
  TESSERA_FORWARD(Nccl(), ncclResult_t, send, receive, count, type, communicator, stream);
}

ncclResult_t ncclReduceScatter(const void* send, void* receive, size_t count, ncclDataType_t type,
                               ncclRedOp_t operation, ncclComm_t communicator,
                               cudaStream_t stream) {
  TESSERA_FORWARD(Nccl(), ncclResult_t, send, receive, count, type, operation, communicator,
                  stream);
}

ncclResult_t ncclAllReduce(const void* send, void* receive, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t communicator, cudaStream_t stream) {
  TESSERA_FORWARD(Nccl(), ncclResult_t, send, receive, count, type, operation, communicator,
                  stream);
}

ncclResult_t ncclSend(const void* send, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  TESSERA_FORWARD(Nccl(), ncclResult_t, send, count, type, peer, communicator, stream);
}

ncclResult_t ncclRecv(void* receive, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  TESSERA_FORWARD(Nccl(), ncclResult_t, receive, count, type, peer, communicator, stream);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
