#pragma once

#include <chrono>
#include <cstddef>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tessera/tensor/dtype.h"
#include "tessera/tests/emulator/communicator.h"
#include "tessera/tests/emulator/message.h"

namespace tessera::emulator {

// One call to NCCL. Its pointers are to the backing of the buffers.
struct Call {
  enum Kind : uint8_t { kAllGather, kReduceScatter, kAllReduce, kSend, kReceive };

  Kind kind = kAllGather;
  DType dtype = kFloat32;
  size_t count = 0;  // For each rank.
  ncclRedOp_t reduction = ncclSum;
  int peer = 0;
  const std::byte* send = nullptr;
  std::byte* receive = nullptr;

  size_t bytes() const { return count * SizeOf(dtype); }
  bool is_collective() const { return kind != kSend && kind != kReceive; }
};

// Carries out one NCCL group, on the device's thread. Each pair of ranks swaps one message, which
// begins with a description of their calls, so that any mismatch is detected.
class Exchange {
 public:
  Exchange(std::shared_ptr<Communicator> communicator, std::vector<Call> calls);

  // Whether it has finished. After a mismatch it does so only when the communicator is aborted.
  bool Advance();

 private:
  struct Link {
    int peer = 0;
    std::string description;
    std::optional<Message> outgoing;
    std::optional<Message> incoming;
  };

  std::string DescribeBusinessWith(int peer) const;
  std::vector<std::byte> Pack(int peer, const std::string& description) const;
  void Start();
  void Unpack();

  std::shared_ptr<Communicator> communicator_;
  std::vector<Call> calls_;
  bool started_ = false;
  std::deque<Link> links_;
  std::vector<std::byte> own_part_;
  std::optional<std::chrono::steady_clock::time_point> failed_at_;
};

}  // namespace tessera::emulator
