#include "tessera/tests/emulator/launch.h"

#include <random>
#include <string>

#include "tessera/tests/emulator/block.h"
#include "tessera/tests/emulator/counters.h"
#include "tessera/tests/emulator/cuda_context.h"
#include "tessera/tests/emulator/memory.h"
#include "tessera/tests/emulator/shared_memory.h"

namespace tessera::emulator {
namespace {

uint64_t Volume(dim3 size) { return uint64_t{size.x} * size.y * size.z; }

bool Fits(dim3 size, dim3 limit) {
  return Volume(size) > 0 && size.x <= limit.x && size.y <= limit.y && size.z <= limit.z;
}

std::string ToString(dim3 size) { return absl::StrCat(size.x, " x ", size.y, " x ", size.z); }

void RunGrid(dim3 grid, dim3 block, const std::function<void()>& kernel, const Schedule& schedule) {
  std::minstd_rand random(schedule.seed);
  const ThreadOrder order = schedule.threads;
  const auto descending = [&] {
    return order == ThreadOrder::kMixed ? random() % 2 == 0 : order == ThreadOrder::kDescending;
  };
  coordinates.grid_size = grid;
  coordinates.block_size = block;
  const bool last_block_first = descending();
  // Threads that never synchronize cannot share memory, so they skip the cost of poisoning it.
  bool poison = true;
  for (uint64_t turn = 0; turn < Volume(grid); ++turn) {
    const uint64_t index = last_block_first ? Volume(grid) - 1 - turn : turn;
    coordinates.block = {static_cast<unsigned>(index % grid.x),
                         static_cast<unsigned>(index / grid.x % grid.y),
                         static_cast<unsigned>(index / grid.x / grid.y)};
    if (poison) PoisonSharedMemory();
    poison = RunBlock(kernel, descending());
  }
}

}  // namespace

void* AddressInKernel(const void* address) { return BackingOrSame(address, CurrentGpu()); }

cudaError_t LaunchGrid(const cudaLaunchConfig_t& config, std::function<void()> kernel) {
  Stream& stream = StreamOf(config.stream);
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  if (!Fits(grid, {0x7fffffff, 65535, 65535}) || !Fits(block, {1024, 1024, 64}) ||
      Volume(block) > kMostBlockThreads) {
    return Fail(cudaErrorInvalidConfiguration, "cannot launch ", ToString(grid), " blocks of ",
                ToString(block), " threads");
  }
  if (stream.gpu != CurrentGpu()) {
    return Fail(cudaErrorInvalidResourceHandle, "a launch on a stream of GPU ", stream.gpu,
                " from a thread whose device is ", CurrentGpu());
  }
  if (config.dynamicSmemBytes > 0 || config.numAttrs > 0) {
    Fault("dynamic shared memory and launch attributes are not emulated");
  }
  Count(&CallCounts::kernel_launches);

  const Schedule schedule = Scheduler::Get().ScheduleForLaunch();
  Scheduler::Get().Submit(stream, [=, gpu = stream.gpu, kernel = std::move(kernel)] {
    const KernelAccess access(gpu);
    RunGrid(grid, block, kernel, schedule);
  });
  return cudaSuccess;
}

}  // namespace tessera::emulator
