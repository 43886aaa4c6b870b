#include "tessera/runtime/cli/standard_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>

namespace tessera {
namespace {

int print_errno = 0;

}  // namespace

void PrepareStandardFiles() {
  // Opened for reading, so that a write fails as it did while the number was free.
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(descriptor, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
  std::signal(SIGXFSZ, SIG_IGN);
}

void Print(const std::string& text) {
  const bool written = std::fputs(text.c_str(), stdout) >= 0 && std::fflush(stdout) == 0;
  if (!written && print_errno == 0) print_errno = errno;
}

int PrintErrno() { return print_errno; }

}  // namespace tessera
