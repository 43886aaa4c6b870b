#pragma once

#include <string>

namespace tessera {

// Prints `cause` and ends this process with status 1, and through MPI the other ranks. It takes
// seconds at most, whatever other threads hold or nobody reads, and runs no exit handler. Any
// thread may call it, and only the first cause is printed.
[[noreturn]] void EndJob(const std::string& cause, bool has_other_ranks);

}  // namespace tessera
