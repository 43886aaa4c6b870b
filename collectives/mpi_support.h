// For the files that call MPI. No other header includes this one.
#pragma once

#include <mpi.h>

#include <vector>

namespace tessera {

// Throws `Error` unless `code` is MPI_SUCCESS.
void CheckMpi(int code, const char* call);

// Completes and clears `requests`. MPI's own waits spin, and take the core from whoever they wait
// for; this one yields, and sleeps when the wait grows long.
void AwaitRequests(std::vector<MPI_Request>& requests);

// The job's MPI communicators, one for each thread that communicates, so that their messages never
// mix.
struct MpiChannels {
  MPI_Comm control = MPI_COMM_NULL;
  MPI_Comm data = MPI_COMM_NULL;
  MPI_Comm watchdog = MPI_COMM_NULL;
};

}  // namespace tessera
