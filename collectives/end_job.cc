#include "tessera/collectives/end_job.h"

#include <mpi.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <future>
#include <string_view>
#include <thread>

#include "absl/strings/str_cat.h"
#include "tessera/collectives/world.h"

namespace tessera {
namespace {

// Abandons `action` if it takes longer. Without a thread to spare, the process ends at that time.
void TryFor(int seconds, const std::function<void()>& action) {
  try {
    std::packaged_task<void()> task(action);
    const std::future<void> done = task.get_future();
    std::thread(std::move(task)).detach();
    done.wait_for(std::chrono::seconds(seconds));
  } catch (const std::exception&) {
    std::signal(SIGALRM, [](int) { std::_Exit(kExitFailed); });
    alarm(seconds);
    action();
  }
}

// Not through stdio, whose lock a stuck thread may hold.
void WriteToStderr(std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = write(STDERR_FILENO, text.data(), text.size());
    if (count < 0 && errno != EINTR) return;
    if (count > 0) text.remove_prefix(count);
  }
}

}  // namespace

void EndJob(const std::string& cause, bool has_other_ranks) {
  static std::atomic_flag ending;
  while (ending.test_and_set()) pause();
  std::signal(SIGPIPE, SIG_IGN);
  const std::string line = absl::StrCat("tessera: error: ", cause, "\n");
  TryFor(1, [] { std::fflush(stdout); });
  TryFor(3, [&] { WriteToStderr(line); });
  // This also gives srun the status. If a rank just exits, srun reports the others' SIGKILL.
  if (has_other_ranks) TryFor(5, [] { MPI_Abort(MPI_COMM_WORLD, kExitFailed); });
  std::_Exit(kExitFailed);
}

}  // namespace tessera
