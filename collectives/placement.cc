#include "tessera/collectives/placement.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <numeric>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tessera/collectives/gpu_assignment.h"
#include "tessera/tensor/cuda/backend.h"

namespace tessera {
namespace {

// The container's CPU quota in cores, for all of its processes together, if it has one.
std::optional<int> ContainerCores() {
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period;
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(CeilDiv(quota, period));
}

// The cores in this rank's affinity mask, divided among the ranks whose masks overlap it.
int ShareOfCores(World& world, int& on_host) {
  struct Seat {
    std::array<char, 256> host{};
    cpu_set_t cores{};
  } own;
  gethostname(own.host.data(), own.host.size() - 1);
  if (sched_getaffinity(0, sizeof own.cores, &own.cores) != 0) CPU_SET(0, &own.cores);

  on_host = 0;
  int sharing = 0;
  const std::string bytes(reinterpret_cast<const char*>(&own), sizeof own);
  for (const std::string& text : world.AllGather("sharing cores", bytes)) {
    Seat other;
    std::memcpy(&other, text.data(), sizeof other);
    if (other.host != own.host) continue;
    ++on_host;
    CPU_AND(&other.cores, &other.cores, &own.cores);
    if (CPU_COUNT(&other.cores) > 0) ++sharing;
  }
  int share = CPU_COUNT(&own.cores) / sharing;
  if (const auto cores = ContainerCores()) share = std::min(share, *cores / on_host);
  return std::max(share, 1);
}

absl::StatusOr<cuda::Gpu> ChooseGpu(World& world) {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<cuda::Gpu> gpus, world.Agree(cuda::FindGpus()));
  // NCCL lets ranks share a GPU when they claim to be on different hosts.
  const char* host = std::getenv("NCCL_HOSTID");
  const std::string own = absl::StrJoin(gpus, "\n", [&](std::string* out, const cuda::Gpu& gpu) {
    absl::StrAppend(out, gpu.name, ", ", gpu.uuid, host != nullptr ? " on " : "",
                    host != nullptr ? host : "");
  });
  std::vector<std::vector<std::string>> visible;
  for (const std::string& list : world.AllGather("sharing GPUs", own)) {
    visible.push_back(absl::StrSplit(list, '\n'));
  }
  TESSERA_ASSIGN_OR_RETURN(const std::vector<int> choices, AssignGpus(visible));
  return gpus[choices[world.rank()]];
}

}  // namespace

absl::StatusOr<std::vector<int>> AssignGpus(const std::vector<std::vector<std::string>>& visible) {
  // Ranks with the least choice go first.
  std::vector<int> order(visible.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int rank) { return visible[rank].size(); });

  std::map<std::string, int> holders;
  std::vector<int> choices(visible.size());
  for (const int rank : order) {
    const std::vector<std::string>& gpus = visible[rank];
    const auto free = std::ranges::find_if(gpus, [&](auto& gpu) { return !holders.contains(gpu); });
    if (free == gpus.end()) {
      return Refusal("ranks ", holders[gpus.front()], " and ", rank, " would share one GPU (",
                     gpus.front(), "); start no more ranks on a host than it has GPUs");
    }
    holders[*free] = rank;
    choices[rank] = static_cast<int>(free - gpus.begin());
  }
  return choices;
}

absl::StatusOr<Placement> OpenDevice(World& world, PlacementOptions options) {
  Placement placement;
  const int share = ShareOfCores(world, placement.ranks_on_host);
  const int threads = options.threads > 0 ? options.threads : share;
  if (options.kind != DeviceKind::kCpu) {
    const absl::StatusOr<cuda::Gpu> gpu = ChooseGpu(world);
    if (gpu.ok()) {
      TESSERA_ASSIGN_OR_RETURN(auto backend, world.Agree(cuda::OpenGpu(*gpu, threads)));
      placement.device = internal::CreateDevice(std::move(backend), std::move(options.device));
      return placement;
    }
    if (options.kind == DeviceKind::kCuda)
      return Refusal("cannot use CUDA: ", gpu.status().message());
    placement.why_not_cuda = std::string(gpu.status().message());
  }
  placement.device = Device::Cpu(options.reproducible ? std::max(options.threads, 1) : threads,
                                 std::move(options.device));
  return placement;
}

absl::StatusOr<std::shared_ptr<Mesh>> JoinMesh(PlacementOptions placement, MeshOptions mesh) {
  TESSERA_ASSIGN_OR_RETURN(const std::shared_ptr<World> world, World::Join());
  TESSERA_ASSIGN_OR_RETURN(const Placement placed, OpenDevice(*world, std::move(placement)));
  return Mesh::Create(world, placed.device, mesh);
}

}  // namespace tessera
