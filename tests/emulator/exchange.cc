#include "tessera/tests/emulator/exchange.h"

#include <algorithm>
#include <utility>

#include "tessera/tests/emulator/fault.h"
#include "tessera/tests/emulator/reduction.h"

namespace tessera::emulator {
namespace {

// A program that does not look for asynchronous errors would hang on a GPU. Here it is ended.
constexpr std::chrono::seconds kTimeToNoticeFailure(10);

std::string DescribeCollective(const Call& call) {
  const char* name = call.kind == Call::kAllGather       ? "all-gather"
                     : call.kind == Call::kReduceScatter ? "reduce-scatter"
                                                         : "all-reduce";
  return absl::StrCat("[", name, " of ", call.count, " ", NameOf(call.dtype),
                      call.kind == Call::kAllGather ? "" : ", ",
                      call.kind == Call::kAllGather ? "" : ReductionName(call.reduction), "]");
}

const char* DescriptionIn(const Message& message) {
  return reinterpret_cast<const char*>(message.bytes().data());
}

}  // namespace

Exchange::Exchange(std::shared_ptr<Communicator> communicator, std::vector<Call> calls)
    : communicator_(std::move(communicator)), calls_(std::move(calls)) {
  // Only the order within each of the two kinds has to agree between ranks.
  std::ranges::stable_partition(calls_, &Call::is_collective);
}

bool Exchange::Advance() {
  if (communicator_->aborted) return true;
  const auto now = std::chrono::steady_clock::now;
  if (failed_at_) {
    if (now() - *failed_at_ > kTimeToNoticeFailure) Fault("nobody acted on this: ", LastWarning());
    return false;
  }
  if (!std::exchange(started_, true)) Start();
  bool done = true;
  for (Link& link : links_) {
    done &= link.outgoing->Done();
    if (!link.incoming->Done()) {
      done = false;
    } else if (link.description != DescriptionIn(*link.incoming)) {
      Warn(absl::StrCat("mismatched collectives: rank ", communicator_->rank, " has ",
                        link.description, " where rank ", link.peer, " has ",
                        DescriptionIn(*link.incoming)));
      communicator_->error = ncclInvalidUsage;
      failed_at_ = now();
      return false;
    }
  }
  if (done) Unpack();
  return done;
}

// Reads the same on both ranks if their calls match.
std::string Exchange::DescribeBusinessWith(int peer) const {
  std::string collectives;
  std::string upward;
  std::string downward;
  for (const Call& call : calls_) {
    if (call.is_collective()) {
      collectives += DescribeCollective(call);
    } else if (call.peer == peer) {
      const int from = call.kind == Call::kSend ? communicator_->rank : peer;
      const int to = call.kind == Call::kSend ? peer : communicator_->rank;
      absl::StrAppend(from < to ? &upward : &downward, "[", call.count, " ", NameOf(call.dtype),
                      " from rank ", from, " to rank ", to, "]");
    }
  }
  return collectives + upward + downward;
}

std::vector<std::byte> Exchange::Pack(int peer, const std::string& description) const {
  const auto* text = reinterpret_cast<const std::byte*>(description.c_str());
  std::vector<std::byte> bytes(text, text + description.size() + 1);
  for (const Call& call : calls_) {
    if (call.kind == Call::kReceive || (call.kind == Call::kSend && call.peer != peer)) continue;
    const std::byte* part =
        call.send + (call.kind == Call::kReduceScatter ? peer * call.bytes() : 0);
    bytes.insert(bytes.end(), part, part + call.bytes());
  }
  return bytes;
}

void Exchange::Start() {
  own_part_ = Pack(communicator_->rank, "");
  for (int peer = 0; peer < communicator_->size(); ++peer) {
    if (peer == communicator_->rank) continue;
    std::string description = DescribeBusinessWith(peer);
    if (description.empty()) continue;
    Link& link = links_.emplace_back();
    link.peer = peer;
    link.outgoing.emplace(communicator_->world_ranks[peer], communicator_->tag,
                          Pack(peer, description));
    link.incoming.emplace(communicator_->world_ranks[peer], communicator_->tag);
    link.description = std::move(description);
  }
}

void Exchange::Unpack() {
  const int size = communicator_->size();
  std::vector<const std::byte*> unread(size);  // Of each rank's message.
  unread[communicator_->rank] = own_part_.data() + 1;
  for (const Link& link : links_) {
    unread[link.peer] = link.incoming->bytes().data() + link.description.size() + 1;
  }
  for (const Call& call : calls_) {
    const auto take = [&](int rank) {
      return std::exchange(unread[rank], unread[rank] + call.bytes());
    };
    if (call.kind == Call::kReceive) {
      std::copy_n(take(call.peer), call.bytes(), call.receive);
    } else if (call.kind == Call::kAllGather) {
      for (int rank = 0; rank < size; ++rank) {
        std::copy_n(take(rank), call.bytes(), call.receive + rank * call.bytes());
      }
    } else if (call.is_collective()) {
      // As in a ring, a reduce-scatter's sum ends at the rank that owns the shard. Other reductions
      // give all ranks the same bits.
      const int first = call.kind == Call::kReduceScatter ? communicator_->rank + 1 : 0;
      std::vector<const std::byte*> parts(size);
      for (int turn = 0; turn < size; ++turn) parts[turn] = take((first + turn) % size);
      Reduce(call.reduction, call.dtype, call.count, parts, call.receive);
    }
  }
}

}  // namespace tessera::emulator
