#include "tessera/tensor/cpu/numa.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <fstream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace tessera::cpu {
namespace {

constexpr int kMostNodes = 1024;

std::string FirstWordOf(const std::filesystem::path& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

// Of a list such as "0-15,32-47". A malformed one has no cores.
cpu_set_t ParseCores(const std::string& list) {
  cpu_set_t cores{};
  for (const auto range : absl::StrSplit(list, ',')) {
    const std::pair<std::string, std::string> ends = absl::StrSplit(range, '-');
    uint32_t first = 0;
    uint32_t last = 0;
    if (!absl::SimpleAtoi(ends.first, &first) ||
        !absl::SimpleAtoi(ends.second.empty() ? ends.first : ends.second, &last)) {
      return {};
    }
    for (uint32_t core = first; core <= last && core < CPU_SETSIZE; ++core) CPU_SET(core, &cores);
  }
  return cores;
}

// The C library has no wrappers for the policy calls, and a container may forbid them.
bool HasMemoryPolicy() {
  int mode = MPOL_DEFAULT;
  return syscall(SYS_get_mempolicy, &mode, nullptr, 0L, nullptr, 0L) == 0 && mode != MPOL_DEFAULT;
}

bool PreferNode(int id) {
  std::array<uint64_t, kMostNodes / 64> nodes{};
  nodes[id / 64] = uint64_t{1} << id % 64;
  // The kernel reads one bit fewer than it is told to.
  return syscall(SYS_set_mempolicy, MPOL_PREFERRED, nodes.data(), kMostNodes + 1L) == 0;
}

}  // namespace

std::optional<NumaNode> FindNumaNode(const std::string& bus_id,
                                     const std::filesystem::path& sysfs) {
  const auto device = sysfs / "bus/pci/devices" / absl::AsciiStrToLower(bus_id);
  NumaNode node;
  if (!absl::SimpleAtoi(FirstWordOf(device / "numa_node"), &node.id) || node.id < 0 ||
      node.id >= kMostNodes || HasMemoryPolicy() ||
      sched_getaffinity(0, sizeof node.cores, &node.cores) != 0) {
    return std::nullopt;
  }
  const cpu_set_t cores = ParseCores(
      FirstWordOf(sysfs / absl::StrCat("devices/system/node/node", node.id, "/cpulist")));
  CPU_AND(&node.cores, &node.cores, &cores);
  return CPU_COUNT(&node.cores) > 0 ? std::optional(node) : std::nullopt;
}

// Where the policy is forbidden the cores still place memory, as pages go where they are first
// used.
NumaScope::NumaScope(const std::optional<NumaNode>& node) {
  if (!node) return;
  if (cpu_set_t cores; sched_getaffinity(0, sizeof cores, &cores) == 0 &&
                       sched_setaffinity(0, sizeof node->cores, &node->cores) == 0) {
    previous_cores_ = cores;
  }
  set_policy_ = !HasMemoryPolicy() && PreferNode(node->id);
}

NumaScope::~NumaScope() {
  if (set_policy_) syscall(SYS_set_mempolicy, MPOL_DEFAULT, nullptr, 0L);
  if (previous_cores_) sched_setaffinity(0, sizeof *previous_cores_, &*previous_cores_);
}

}  // namespace tessera::cpu
