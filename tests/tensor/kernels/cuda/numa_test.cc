#include "tessera/tensor/cpu/numa.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>
#include <thread>

#include "gmock/gmock.h"
#include "tessera/tensor/arithmetic.h"
#include "tessera/tensor/cuda/backend.h"
#include "tessera/tensor/parallel.h"
#include "tessera/tests/emulator/emulator.h"

namespace tessera::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

std::vector<int> ListCores(const cpu_set_t& cores) {
  std::vector<int> list;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &cores)) list.push_back(core);
  }
  return list;
}

std::vector<int> OwnCores() {
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof cores, &cores);
  return ListCores(cores);
}

int OwnPolicy() {
  int mode = -1;
  syscall(SYS_get_mempolicy, &mode, nullptr, 0L, nullptr, 0L);
  return mode;
}

// A made-up sysfs with one GPU.
class NumaTest : public ::testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(sysfs_); }

  std::optional<cpu::NumaNode> Find(const std::string& node, const std::string& cores) {
    Write("bus/pci/devices/0000:1a:00.0/numa_node", node);
    Write("devices/system/node/node" + node + "/cpulist", cores);
    return cpu::FindNumaNode(gpu_.bus_id, sysfs_);
  }

  void Write(const std::string& name, const std::string& line) {
    std::filesystem::create_directories((sysfs_ / name).parent_path());
    std::ofstream(sysfs_ / name) << line << "\n";
  }

  const std::filesystem::path sysfs_ = ::testing::TempDir() + "sysfs" + std::to_string(getpid());
  const cuda::Gpu gpu_ = cuda::FindGpus()->front();
  const std::vector<int> allowed_ = OwnCores();
  const std::string last_core_ = std::to_string(allowed_.back());
};

TEST_F(NumaTest, ANodeHasOnlyCoresThatTheLauncherAllows) {
  const cpu::NumaNode node = Find("3", "2000-2015," + last_core_).value();
  EXPECT_EQ(node.id, 3);
  EXPECT_THAT(ListCores(node.cores), ElementsAre(allowed_.back()));
  EXPECT_EQ(ListCores(Find("0", "0-4000000000").value().cores), allowed_);
  EXPECT_FALSE(Find("1", std::to_string(allowed_.back() + 1) + "-1023"));
}

TEST_F(NumaTest, ThereIsNoNodeWhereSysfsIsSilentOrMalformed) {
  EXPECT_FALSE(cpu::FindNumaNode(gpu_.bus_id, sysfs_));
  for (const char* node : {"-1", "", "x", "99999"}) EXPECT_FALSE(Find(node, "0-1023")) << node;
  for (const char* cores : {"", "0-x", "-1", "0-1023,x"}) EXPECT_FALSE(Find("0", cores)) << cores;
}

TEST_F(NumaTest, ALaunchersMemoryPolicyIsKept) {
  if (OwnPolicy() != MPOL_DEFAULT) GTEST_SKIP() << "needs memory policies";
  const auto node = Find("0", "0-1023");
  std::thread([&] {
    const uint64_t nodes = 1;
    ASSERT_EQ(syscall(SYS_set_mempolicy, MPOL_INTERLEAVE, &nodes, 65L), 0);
    EXPECT_FALSE(Find("0", "0-1023"));
    {
      const cpu::NumaScope scope(node);
    }
    EXPECT_EQ(OwnPolicy(), MPOL_INTERLEAVE);
  }).join();
}

TEST_F(NumaTest, HostKernelsAndPinnedMemoryGoToTheNodeAndTheCallerStays) {
  if (OwnPolicy() != MPOL_DEFAULT) GTEST_SKIP() << "needs memory policies";
  const auto host = cuda::OpenGpu(gpu_, 2, Find("0", last_core_)).value()->NewHostBackend();
  emulator::ResetCallCounts();
  host->FreeSegment(host->AllocateSegment(2 * kMiB), 2 * kMiB);
  EXPECT_EQ(emulator::CountCalls().placed_pinned_allocations, 1);

  std::vector<std::vector<int>> cores(2);
  const auto queue = host->NewQueue("host", StreamRole::kCompute);
  queue->Submit("Locate", [&](const KernelContext& context) {
    cpu::ParallelFor(context, 2, 1,
                     [&](int64_t, int64_t, int thread) { cores[thread] = OwnCores(); });
  });
  queue->Record()->Synchronize();
  EXPECT_THAT(cores, Each(ElementsAre(allowed_.back())));
  EXPECT_EQ(OwnCores(), allowed_);
  EXPECT_EQ(OwnPolicy(), MPOL_DEFAULT);
}

TEST_F(NumaTest, ANodeThatTheKernelRefusesFailsNothing) {
  const auto host = cuda::OpenGpu(gpu_, 1, cpu::NumaNode{.id = 1000}).value()->NewHostBackend();
  std::byte* const data = host->AllocateSegment(2 * kMiB);
  ASSERT_NE(data, nullptr);
  host->FreeSegment(data, 2 * kMiB);
  host->NewQueue("host", StreamRole::kCompute)->Record()->Synchronize();
  EXPECT_EQ(OwnCores(), allowed_);
}

}  // namespace
}  // namespace tessera::testing
