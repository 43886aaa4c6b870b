// Built on point-to-point messages. MPI's own collectives allocate, copy and spin, have no bf16,
// and take one buffer at a time where a parameter group has many.
#include "tessera/collectives/mpi_transport.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "tessera/collectives/mpi_support.h"
#include "tessera/collectives/world.h"

namespace tessera {
namespace {

// `out` may be either of the terms.
template <typename Accumulator, typename Left, typename Right, typename Result>
void AddArrays(const Left* left, const Right* right, Result* out, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    out[i] =
        static_cast<Result>(static_cast<Accumulator>(left[i]) + static_cast<Accumulator>(right[i]));
  }
}

// out[i] = the sum of terms[...][i], in order. `out` may be one of the terms.
template <typename T, typename Accumulator>
void SumTerms(std::span<const std::byte* const> terms, std::byte* out, int64_t bytes) {
  constexpr int64_t kBlock = 1024;
  const int64_t count = bytes / sizeof(T);
  const size_t last = terms.size() - 1;
  std::array<Accumulator, kBlock> sums;
  for (int64_t first = 0; first < count; first += kBlock) {
    const int64_t length = std::min(kBlock, count - first);
    const auto term = [&](size_t t) { return reinterpret_cast<const T*>(terms[t]) + first; };
    const auto add = [&](const auto* sum, size_t t) {
      if (t < last) return AddArrays<Accumulator>(sum, term(t), sums.data(), length);
      AddArrays<Accumulator>(sum, term(t), reinterpret_cast<T*>(out) + first, length);
    };
    add(term(0), 1);
    for (size_t t = 2; t <= last; ++t) add(sums.data(), t);
  }
}

// A buffer cut into one part for each rank. The last parts may be short or empty.
template <typename Byte>
struct Parts {
  Byte* data;
  int64_t bytes;
  int64_t part_bytes;

  std::span<Byte> operator[](int rank) const {
    const int64_t begin = std::min(bytes, rank * part_bytes);
    return {data + begin, data + std::min(bytes, begin + part_bytes)};
  }
};

template <typename Byte>
std::span<Byte> Window(std::span<Byte> bytes, int64_t offset, int64_t length) {
  offset = std::min(offset, std::ssize(bytes));
  return bytes.subspan(offset, std::min(length, std::ssize(bytes) - offset));
}

class MpiTransport : public Transport {
 public:
  MpiTransport(World& world, std::vector<int> members, int64_t piece_bytes)
      : channel_(internal::ChannelsOf(world).data),
        tag_(internal::NewMpiTag(world)),
        members_(std::move(members)),
        size_(static_cast<int>(members_.size())),
        rank_(static_cast<int>(std::ranges::find(members_, world.rank()) - members_.begin())),
        piece_bytes_(RoundUp(piece_bytes, kWord)),
        round_bytes_(RoundUp(CeilDiv(piece_bytes, size_ - 1), kWord)) {}

  void Run(const KernelContext& /*context*/, CollectiveKind kind,
           std::span<const Transfer> transfers) override {
    if (kind == CollectiveKind::kUnevenAllToAll) return ExchangeUneven(transfers);
    if (kind == CollectiveKind::kReduceScatter || kind == CollectiveKind::kAllReduce) {
      for (const Transfer& transfer : transfers) Reduce(transfer, kind);
      FinishRound();
    }
    if (kind != CollectiveKind::kReduceScatter) {
      for (const Transfer& transfer : transfers) Exchange(transfer, kind);
      AwaitRequests(requests_);
    }
  }

 private:
  static constexpr int64_t kWord = 8;  // Every dtype's size divides it.

  // A piece of this rank's part, whose other terms are on their way into `scratch_`.
  struct PendingSum {
    DType dtype;
    std::span<const std::byte> own;
    std::byte* out;
    int64_t scratch_offset;
  };

  template <typename Mode>
  auto Cut(const Mode& operand) const {
    return Parts<std::remove_pointer_t<decltype(operand.template data<std::byte>())>>{
        operand.template data<std::byte>(), operand.bytes(),
        CeilDiv(operand.elements(), size_) * SizeOf(operand.dtype())};
  }

  // Starting at the next rank spreads the load: no rank is everyone's first peer.
  template <typename Body>
  void ForPeers(Body body) const {
    for (int distance = 1; distance < size_; ++distance) body((rank_ + distance) % size_);
  }

  void Send(std::span<const std::byte> bytes, int peer) {
    for (int64_t offset = 0; offset < std::ssize(bytes); offset += piece_bytes_) {
      const auto piece = Window(bytes, offset, piece_bytes_);
      CheckMpi(MPI_Isend(piece.data(), static_cast<int>(piece.size()), MPI_BYTE, members_[peer],
                         tag_, channel_, &requests_.emplace_back()),
               "MPI_Isend");
    }
  }

  void Receive(std::span<std::byte> bytes, int peer) {
    for (int64_t offset = 0; offset < std::ssize(bytes); offset += piece_bytes_) {
      const auto piece = Window(bytes, offset, piece_bytes_);
      CheckMpi(MPI_Irecv(piece.data(), static_cast<int>(piece.size()), MPI_BYTE, members_[peer],
                         tag_, channel_, &requests_.emplace_back()),
               "MPI_Irecv");
    }
  }

  // Fills each part of `receive` from its rank. For an all-reduce, this is the second half.
  void Exchange(const Transfer& transfer, CollectiveKind kind) {
    const auto parts = Cut(transfer.receive);
    const auto for_rank = [&](int rank) -> std::span<const std::byte> {
      if (kind == CollectiveKind::kAllToAll) return Cut(transfer.send)[rank];
      if (kind == CollectiveKind::kAllReduce) return parts[rank_];
      return {transfer.send.data<std::byte>(), static_cast<size_t>(transfer.send.bytes())};
    };
    ForPeers([&](int peer) {
      Receive(parts[peer], peer);
      Send(for_rank(peer), peer);
    });
    const auto own = for_rank(rank_);
    // std::ranges::copy would be a plain loop, which reads each line before it overwrites it.
    std::byte* place = parts[rank_].data();
    if (!own.empty() && own.data() != place) std::memcpy(place, own.data(), own.size());
  }

  void ExchangeUneven(std::span<const Transfer> transfers) {
    for (; !transfers.empty(); transfers = transfers.subspan(size_)) {
      ForPeers([&](int peer) {
        const auto& [send, receive] = transfers[peer];
        if (receive)
          Receive({receive.data<std::byte>(), static_cast<size_t>(receive.bytes())}, peer);
        if (send) Send({send.data<std::byte>(), static_cast<size_t>(send.bytes())}, peer);
      });
    }
    AwaitRequests(requests_);
  }

  // Sums this rank's part, in rounds that fill the scratch. Small transfers share a round.
  void Reduce(const Transfer& transfer, CollectiveKind kind) {
    scratch_.resize(round_bytes_ * (size_ - 1));
    const auto parts = Cut(transfer.send);
    std::byte* out = kind == CollectiveKind::kAllReduce ? Cut(transfer.receive)[rank_].data()
                                                        : transfer.receive.data<std::byte>();
    for (int64_t offset = 0; offset < parts.part_bytes;) {
      if (round_filled_ == round_bytes_) FinishRound();
      const int64_t length = std::min(parts.part_bytes - offset, round_bytes_ - round_filled_);
      const auto own = Window(parts[rank_], offset, length);
      ForPeers([&](int peer) {
        Receive({ScratchOf(peer) + round_filled_, own.size()}, peer);
        Send(Window(parts[peer], offset, length), peer);
      });
      if (!own.empty()) sums_.push_back({transfer.send.dtype(), own, out + offset, round_filled_});
      round_filled_ += RoundUp(length, kWord);
      offset += length;
    }
  }

  void FinishRound() {
    AwaitRequests(requests_);
    std::vector<const std::byte*> terms(size_);
    for (const PendingSum& sum : sums_) {
      terms[rank_] = sum.own.data();
      ForPeers([&](int peer) { terms[peer] = ScratchOf(peer) + sum.scratch_offset; });
      if (sum.dtype == kInt64) {
        SumTerms<int64_t, int64_t>(terms, sum.out, std::ssize(sum.own));
      } else {
        WithFloatType(sum.dtype, [&]<typename T>(T) {
          SumTerms<T, float>(terms, sum.out, std::ssize(sum.own));
        });
      }
    }
    sums_.clear();
    round_filled_ = 0;
  }

  std::byte* ScratchOf(int peer) {
    return scratch_.data() + (peer < rank_ ? peer : peer - 1) * round_bytes_;
  }

  MPI_Comm channel_;
  int tag_;
  std::vector<int> members_;
  int size_;
  int rank_;
  int64_t piece_bytes_;
  int64_t round_bytes_;  // From each peer.
  int64_t round_filled_ = 0;
  std::vector<std::byte> scratch_;
  std::vector<PendingSum> sums_;
  std::vector<MPI_Request> requests_;
};

}  // namespace

std::unique_ptr<Transport> NewMpiTransport(World& world, std::vector<int> members,
                                           int64_t piece_bytes) {
  return std::make_unique<MpiTransport>(world, std::move(members), piece_bytes);
}

}  // namespace tessera
