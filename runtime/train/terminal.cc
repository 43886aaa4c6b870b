#include "tessera/runtime/train/terminal.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace tessera {
namespace {

int ColumnsOf(int descriptor) {
  winsize size{};
  return ioctl(descriptor, TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
}

std::string OutputOf(int process) {
  std::error_code ignored;
  return std::filesystem::read_symlink(absl::StrCat("/proc/", process, "/fd/1"), ignored);
}

int ParentOf(int process) {
  std::ifstream status(absl::StrCat("/proc/", process, "/status"));
  int parent = 0;
  for (std::string word; status >> word;) {
    if (word == "PPid:" && status >> parent) break;
  }
  return parent;
}

}  // namespace

int TerminalColumns() {
  const char* type = std::getenv("TERM");
  if (type == nullptr || std::string_view(type) == "dumb" || isatty(STDOUT_FILENO) == 0) return 0;
  if (const int columns = ColumnsOf(STDOUT_FILENO); columns > 0) return columns;

  // mpirun gives each rank a pseudo-terminal with no size, wherever its own output goes. It is the
  // nearest ancestor with another output than ours, so look at that.
  const std::string own = OutputOf(getpid());
  int launcher = getppid();
  while (launcher > 1 && OutputOf(launcher) == own) launcher = ParentOf(launcher);
  const std::string output = OutputOf(launcher);
  if (!output.starts_with("/dev/pts/") && !output.starts_with("/dev/tty")) return 0;
  const int descriptor = open(output.c_str(), O_RDONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return 0;
  const int columns = ColumnsOf(descriptor);
  close(descriptor);
  return columns;
}

}  // namespace tessera
