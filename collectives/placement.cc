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

cpu_set_t AllowedCores() {
  cpu_set_t cores{};
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) CPU_SET(0, &cores);
  return cores;
}

struct CoreShare {
  int cores = 1;
  std::vector<int> ranks_on_host;
};

// This rank's `cores`, divided among the ranks whose cores overlap them.
CoreShare ShareCores(World& world, const cpu_set_t& cores) {
  struct Seat {
    std::array<char, 256> host{};
    cpu_set_t cores{};
  } own;
  gethostname(own.host.data(), own.host.size() - 1);
  own.cores = cores;

  std::vector<int> on_host;
  int sharing = 0;
  const std::vector<std::string> seats = world.AllGather(
      "sharing cores", std::string(reinterpret_cast<const char*>(&own), sizeof own));
  for (int rank = 0; rank < world.size(); ++rank) {
    Seat other;
    std::memcpy(&other, seats[rank].data(), sizeof other);
    if (other.host != own.host) continue;
    on_host.push_back(rank);
    CPU_AND(&other.cores, &other.cores, &own.cores);
    if (CPU_COUNT(&other.cores) > 0) ++sharing;
  }
  int share = CPU_COUNT(&own.cores) / sharing;
  if (const auto quota = ContainerCores()) share = std::min<int>(share, *quota / on_host.size());
  return {std::max(share, 1), std::move(on_host)};
}

// Prints the warning of the lowest rank that has one, if Slurm started the job.
void WarnUnderSlurm(World& world, const std::string& text) {
  const bool applies = std::getenv("SLURM_JOB_ID") != nullptr;
  for (const std::string& warning : world.Gather("checking the launch", applies ? text : "")) {
    if (!warning.empty()) return PrintWarning(warning);
  }
}

absl::StatusOr<cuda::Gpu> ChooseGpu(World& world, const std::vector<int>& ranks_on_host) {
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

  // NCCL finds NVLinks only if it sees all the GPUs, which Slurm's device cgroups prevent.
  const auto hidden = std::ranges::find_if(ranks_on_host, [&](int peer) {
    return std::ranges::count(visible[world.rank()], visible[peer][choices[peer]]) == 0;
  });
  WarnUnderSlurm(
      world, hidden == ranks_on_host.end() || host != nullptr
                 ? ""
                 : absl::StrCat("rank ", world.rank(), " cannot see the GPU of rank ", *hidden,
                                " on the same host, so NCCL may fail or avoid NVLink; give srun "
                                "--gpus-per-node, without --gpus-per-task or --gpu-bind"));
  return gpus[choices[world.rank()]];
}

// By default the host's threads are this rank's share of the cores near its GPU. If more are asked
// for, they run anywhere, and only the memory stays near.
absl::StatusOr<std::unique_ptr<Backend>> OpenNearCores(World& world, const cuda::Gpu& gpu,
                                                       int share, int asked_threads) {
  WarnUnderSlurm(
      world, share > 1
                 ? ""
                 : absl::StrCat("rank ", world.rank(),
                                " has at most one core to launch kernels, load data and "
                                "run NCCL; give srun --cpus-per-task, or mpirun --bind-to none"));
  std::optional<cpu::NumaNode> node = cpu::FindNumaNode(gpu.bus_id);
  const int near_share = ShareCores(world, node ? node->cores : AllowedCores()).cores;
  const int threads = asked_threads > 0 ? asked_threads : std::min(share, near_share);
  if (node && threads > near_share) node->cores = AllowedCores();
  return world.Agree(cuda::OpenGpu(gpu, threads, node));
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
  const CoreShare share = ShareCores(world, AllowedCores());
  placement.ranks_on_host = static_cast<int>(share.ranks_on_host.size());
  if (options.kind != DeviceKind::kCpu) {
    const absl::StatusOr<cuda::Gpu> gpu = ChooseGpu(world, share.ranks_on_host);
    if (gpu.ok()) {
      TESSERA_ASSIGN_OR_RETURN(auto backend,
                               OpenNearCores(world, *gpu, share.cores, options.threads));
      placement.device = internal::CreateDevice(std::move(backend), std::move(options.device));
      return placement;
    }
    if (options.kind == DeviceKind::kCuda)
      return Refusal("cannot use CUDA: ", gpu.status().message());
    placement.why_not_cuda = std::string(gpu.status().message());
  }
  const int threads = options.threads > 0 ? options.threads : share.cores;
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
