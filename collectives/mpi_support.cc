#include "tessera/collectives/mpi_support.h"

#include <array>
#include <chrono>
#include <thread>

#include "tessera/tensor/error.h"

namespace tessera {

void CheckMpi(int code, const char* call) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  Throw(call, " failed: ", text.data());
}

void AwaitRequests(std::vector<MPI_Request>& requests) {
  using Clock = std::chrono::steady_clock;
  // Long enough for the usual gap between two ranks. A core that has gone idle wakes late, and with
  // cold caches, above all in a virtual machine.
  constexpr std::chrono::milliseconds kYieldFor(50);
  constexpr std::chrono::milliseconds kSleep(1);

  // Whenever something arrives, more is likely to follow soon.
  Clock::time_point last_arrival = Clock::now();
  std::vector<int> indices(requests.size());
  while (!requests.empty()) {
    int completed = 0;
    CheckMpi(MPI_Testsome(static_cast<int>(requests.size()), requests.data(), &completed,
                          indices.data(), MPI_STATUSES_IGNORE),
             "a transfer between ranks");
    const Clock::duration idle = Clock::now() - last_arrival;
    if (completed != 0) {
      std::erase(requests, MPI_REQUEST_NULL);
      last_arrival += idle;
    } else if (idle < kYieldFor) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(kSleep);
    }
  }
}

}  // namespace tessera
