#include "tessera/runtime/cli/stop_request.h"

#include <atomic>
#include <csignal>

#include "tessera/tensor/stream.h"

namespace tessera {
namespace {

// A signal is sent to a process, so these belong to no object.
std::atomic<bool> stop_signalled = false;
double start_seconds = 0;

}  // namespace

void ListenForStopSignals() {
  start_seconds = Now();
  for (const int signal : {SIGUSR1, SIGTERM, SIGINT, SIGHUP}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (signal == SIGHUP && action.sa_handler == SIG_IGN) continue;  // As under nohup.
    action.sa_handler = [](int) { stop_signalled = true; };
    action.sa_flags = signal == SIGINT ? SA_RESTART | SA_RESETHAND : SA_RESTART;
    sigaction(signal, &action, nullptr);
  }
  std::signal(SIGPIPE, SIG_IGN);  // A run is worth more than whoever has stopped reading its log.
}

bool StopWasSignalled() { return stop_signalled; }

double SecondsSinceStart() { return Now() - start_seconds; }

}  // namespace tessera
