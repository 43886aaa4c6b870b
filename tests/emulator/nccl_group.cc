#include "tessera/tests/emulator/nccl_group.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <string_view>
#include <utility>

#include "tessera/tests/emulator/fault.h"

namespace tessera::emulator {
namespace {

struct Group {
  std::shared_ptr<Communicator> communicator;
  std::vector<Stream*> streams;
  std::vector<Call> calls;
};

thread_local int group_depth = 0;
thread_local Group open_group;

// No message carries these, so `Exchange` cannot compare them.
void CheckTransfersToSelf(const Group& group) {
  std::vector<std::pair<DType, size_t>> sent;
  std::vector<std::pair<DType, size_t>> received;
  for (const Call& call : group.calls) {
    if (call.is_collective() || call.peer != group.communicator->rank) continue;
    (call.kind == Call::kSend ? sent : received).emplace_back(call.dtype, call.count);
  }
  if (sent != received) Fault("what a rank sends to itself must be received in the same group");
}

bool LaunchOrderIsImplicit() {
  const char* setting = std::getenv("NCCL_LAUNCH_ORDER_IMPLICIT");
  return setting != nullptr && std::string_view(setting) == "1";
}

void SubmitGroup(Group group) {
  CheckTransfersToSelf(group);
  Scheduler& scheduler = Scheduler::Get();
  Communicator& communicator = *group.communicator;
  Stream& stream = *group.streams.front();
  for (Stream* other : group.streams) scheduler.Wait(stream, scheduler.End(*other));
  scheduler.Wait(stream, communicator.last_operation);

  static std::mutex mutex;
  static Point latest;  // Of all communicators.
  const std::lock_guard lock(mutex);
  if (LaunchOrderIsImplicit()) scheduler.Wait(stream, latest);
  if (!scheduler.IsOrderedAfter(stream, latest)) {
    Fault("nothing orders the collectives of two communicators, so they can deadlock");
  }
  const auto exchange = std::make_shared<Exchange>(group.communicator, std::move(group.calls));
  latest = scheduler.SubmitCollective(stream, [exchange] { return exchange->Advance(); });
  communicator.last_operation = latest;
  for (Stream* other : group.streams) scheduler.Wait(*other, latest);
}

}  // namespace

void OpenGroup() { ++group_depth; }

void AddToGroup(const std::shared_ptr<Communicator>& communicator, Stream& stream,
                const Call& call) {
  OpenGroup();
  if (open_group.communicator != nullptr && open_group.communicator != communicator) {
    Fault("a group over several communicators is not emulated");
  }
  open_group.communicator = communicator;
  if (std::ranges::count(open_group.streams, &stream) == 0) open_group.streams.push_back(&stream);
  open_group.calls.push_back(call);
  CloseGroup();
}

bool CloseGroup() {
  if (group_depth == 0) return false;
  if (--group_depth == 0 && !open_group.calls.empty()) SubmitGroup(std::exchange(open_group, {}));
  return true;
}

}  // namespace tessera::emulator
