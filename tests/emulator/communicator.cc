#include "tessera/tests/emulator/communicator.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <span>

#include "tessera/tests/emulator/fault.h"
#include "tessera/tests/emulator/message.h"
#include "tessera/tests/emulator/settings.h"

namespace tessera::emulator {
namespace {

// Far above the tags that the program itself might use in MPI_COMM_WORLD.
constexpr int kFirstTag = 1 << 20;
enum TagOffset : uint8_t { kJoinTag, kMembersTag, kDataTag, kTagsPerId };

struct IdContents {
  int host = 0;  // The world rank that made the id, and collects the members.
  int tag = 0;
};

struct Member {
  int rank = 0;
  int size = 0;
  int world_rank = 0;
  int gpu = 0;
  size_t host_id = 0;
};

struct WorldPosition {
  int rank = 0;
  int size = 1;
};

WorldPosition FindWorldPosition() {
  WorldPosition world;
  int initialized = 0;
  MPI_Initialized(&initialized);
  if (initialized != 0) {
    MPI_Comm_rank(MPI_COMM_WORLD, &world.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world.size);
  }
  return world;
}

void SendMembers(std::span<const Member> members, int destination, int tag) {
  const std::span<const std::byte> bytes = std::as_bytes(members);
  Message(destination, tag, {bytes.begin(), bytes.end()}).Await();
}

std::vector<Member> ReceiveMembers(int source, int tag) {
  Message message(source, tag);
  std::vector<Member> members(message.Await().size() / sizeof(Member));
  std::memcpy(members.data(), message.bytes().data(), message.bytes().size());
  return members;
}

std::vector<Member> MeetMembers(const IdContents& id, const Member& self) {
  std::vector<Member> members = {self};
  if (self.world_rank != id.host) {
    SendMembers(members, id.host, id.tag + kJoinTag);
    return ReceiveMembers(id.host, id.tag + kMembersTag);
  }
  while (std::ssize(members) < self.size) {
    members.push_back(ReceiveMembers(MPI_ANY_SOURCE, id.tag + kJoinTag).front());
  }
  std::ranges::sort(members, {}, &Member::rank);
  for (const Member& member : members) {
    if (member.world_rank != id.host) SendMembers(members, member.world_rank, id.tag + kMembersTag);
  }
  return members;
}

std::string FindFlaw(const std::vector<Member>& members) {
  for (int rank = 0; rank < std::ssize(members); ++rank) {
    const Member& member = members[rank];
    if (member.rank != rank || member.size != std::ssize(members)) {
      return "the members of a communicator disagree about its ranks";
    }
    for (const Member& other : std::span(members).first(rank)) {
      if (other.gpu == member.gpu && other.host_id == member.host_id) {
        return absl::StrCat("ranks ", other.rank, " and ", rank, " are both on GPU ", member.gpu,
                            ", and have no NCCL_HOSTID of their own");
      }
    }
  }
  return "";
}

std::mutex warning_mutex;
std::string last_warning;

}  // namespace

ncclUniqueId NewUniqueId() {
  static std::atomic<int> made = 0;
  const WorldPosition world = FindWorldPosition();
  const IdContents contents = {world.rank,
                               kFirstTag + (made++ * world.size + world.rank) * kTagsPerId};
  ncclUniqueId id = {};
  std::memcpy(id.internal, &contents, sizeof contents);
  return id;
}

std::shared_ptr<Communicator> Join(const ncclUniqueId& id, int rank, int size, int gpu) {
  IdContents contents;
  std::memcpy(static_cast<void*>(&contents), id.internal, sizeof contents);
  if (contents.tag < kFirstTag) Fault("this id was not made by ncclGetUniqueId");
  const WorldPosition world = FindWorldPosition();
  if (size > world.size) Fault("a communicator of ", size, " ranks needs as many MPI processes");
  const char* host_id = std::getenv("NCCL_HOSTID");
  const std::vector<Member> members =
      MeetMembers(contents, {rank, size, world.rank, GetSettings().first_gpu + gpu,
                             std::hash<std::string>()(host_id == nullptr ? "" : host_id)});
  if (const std::string flaw = FindFlaw(members); !flaw.empty()) {
    Warn(flaw);
    return nullptr;
  }
  auto communicator = std::make_shared<Communicator>();
  communicator->rank = rank;
  communicator->gpu = gpu;
  communicator->tag = contents.tag + kDataTag;
  for (const Member& member : members) communicator->world_ranks.push_back(member.world_rank);
  return communicator;
}

void Warn(const std::string& reason) {
  Report(reason);
  const std::lock_guard lock(warning_mutex);
  last_warning = reason;
}

std::string LastWarning() {
  const std::lock_guard lock(warning_mutex);
  return last_warning;
}

}  // namespace tessera::emulator
