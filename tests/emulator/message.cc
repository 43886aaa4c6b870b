#include "tessera/tests/emulator/message.h"

#include <limits>
#include <mutex>
#include <utility>

#include "tessera/tests/emulator/backoff.h"
#include "tessera/tests/emulator/fault.h"

namespace tessera::emulator {
namespace {

// A transfer cannot be cancelled, so after an abort its buffer is never freed.
void KeepForGood(std::vector<std::byte> buffer) {
  static std::mutex mutex;
  static auto* const kBuffers = new std::vector<std::vector<std::byte>>;
  const std::lock_guard lock(mutex);
  kBuffers->push_back(std::move(buffer));
}

}  // namespace

Message::Message(int destination, int tag, std::vector<std::byte> bytes)
    : started_(true), bytes_(std::move(bytes)) {
  if (bytes_.size() > std::numeric_limits<int>::max()) {
    Fault("a group that sends 2 GiB or more to one rank is not emulated");
  }
  MPI_Isend(bytes_.data(), static_cast<int>(bytes_.size()), MPI_BYTE, destination, tag,
            MPI_COMM_WORLD, &request_);
}

Message::~Message() {
  if (request_ == MPI_REQUEST_NULL) return;
  KeepForGood(std::move(bytes_));
  MPI_Request_free(&request_);
}

bool Message::Done() {
  int flag = 0;
  if (!started_) {
    MPI_Message match = MPI_MESSAGE_NULL;
    MPI_Status status;
    MPI_Improbe(source_, tag_, MPI_COMM_WORLD, &flag, &match, &status);
    if (flag == 0) return false;
    int size = 0;
    MPI_Get_count(&status, MPI_BYTE, &size);
    bytes_.resize(size);
    MPI_Imrecv(bytes_.data(), size, MPI_BYTE, &match, &request_);
    started_ = true;
  }
  MPI_Test(&request_, &flag, MPI_STATUS_IGNORE);
  return flag != 0;
}

const std::vector<std::byte>& Message::Await() {
  for (int64_t polls = 1; !Done(); ++polls) BackOff(polls);
  return bytes_;
}

}  // namespace tessera::emulator
