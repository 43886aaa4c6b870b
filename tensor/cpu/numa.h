// Places threads and memory near a PCI device. All of it is best effort, and nothing here fails.
#pragma once

#include <sched.h>

#include <filesystem>
#include <optional>
#include <string>

namespace tessera::cpu {

struct NumaNode {
  int id = 0;
  cpu_set_t cores{};  // Where threads that use its memory should run.
};

// The node of the device at `bus_id` ("0000:1A:00.0"), with those of its cores that this thread may
// run on. There is none if the kernel names none, or if the launcher has decided otherwise: by an
// affinity mask without any of those cores, or by a memory policy.
std::optional<NumaNode> FindNumaNode(const std::string& bus_id,
                                     const std::filesystem::path& sysfs = "/sys");

// While it lives, this thread runs on the node's cores and prefers its memory; other nodes still
// serve when that is full. Threads that it starts meanwhile stay that way. The node must come from
// `FindNumaNode`, and none means no change.
class NumaScope {
 public:
  explicit NumaScope(const std::optional<NumaNode>& node);
  ~NumaScope();
  NumaScope(const NumaScope&) = delete;
  NumaScope& operator=(const NumaScope&) = delete;

 private:
  std::optional<cpu_set_t> previous_cores_;
  bool set_policy_ = false;
};

}  // namespace tessera::cpu
