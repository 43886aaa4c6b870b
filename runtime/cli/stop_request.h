#pragma once

namespace tessera {

// From now on SIGUSR1, SIGTERM, a first SIGINT, and SIGHUP unless it is ignored, ask the job to
// stop, rather than end the process.
void ListenForStopSignals();

// Whether one of them has come.
bool StopWasSignalled();

// Since `ListenForStopSignals`.
double SecondsSinceStart();

}  // namespace tessera
