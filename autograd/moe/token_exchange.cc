#include "tessera/autograd/moe/token_exchange.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "tessera/autograd/ops/elementwise.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/launch.h"

namespace tessera::moe {
namespace {

using parallel::Collective;
using parallel::Message;

// A quarter more than this rank's rows at an even load, if all ranks have as many tokens as it has.
int64_t CapacityOf(const parallel::Group& group, const SortedChoices& sorted) {
  const int64_t experts = sorted.offsets.elements() - 1;
  const int64_t own = ExpertsOf(group.rank(), group.size(), experts).count;
  const int64_t even = CeilDiv(sorted.order.elements() * group.size() * own, experts);
  return RoundUp(std::max<int64_t>(even + even / 4, 1), 8);
}

// A dry run has no values, and takes the load to be even.
ExchangeSchedule ShareCounts(parallel::Group& group, const SortedChoices& sorted,
                             int64_t capacity) {
  Device& device = sorted.offsets.device();
  const int ranks = group.size();
  const int64_t experts = sorted.offsets.elements() - 1;
  const Tensor all_offsets = Tensor::Empty(device, {ranks, experts + 1}, kInt32);
  const Tensor all_capacities = Tensor::Empty(device, {ranks}, kInt64);
  const Tensor own_capacity = Tensor::Empty(device, {1}, kInt64);
  Launch(kernels::StoreIntegers{{capacity}, own_capacity});
  std::vector<Message> messages(2 * ranks);
  for (int peer = 0; peer < ranks; ++peer) {
    messages[peer] = {sorted.offsets, all_offsets.Narrow(peer, 1)};
    messages[ranks + peer] = {own_capacity, all_capacities.Narrow(peer, 1)};
  }
  group.Start(Collective::kUnevenAllToAll, "the experts' token counts", messages).Wait();

  std::vector<int32_t> offsets(all_offsets.elements());
  std::vector<int64_t> capacities(ranks, INT32_MAX);
  capacities[group.rank()] = capacity;
  for (int64_t i = 0; i < std::ssize(offsets); ++i) {
    offsets[i] = static_cast<int32_t>(i % (experts + 1) * sorted.order.elements() / experts);
  }
  Launch(kernels::Download{all_offsets, offsets.data()});
  Launch(kernels::Download{all_capacities, capacities.data()});
  device.compute().Synchronize("the caller reads its buffer");
  return {std::move(offsets), std::move(capacities), group.rank()};
}

std::vector<Message> Messages(const Tensor& from, const std::vector<parallel::Range>& sent,
                              const Tensor& to, const std::vector<parallel::Range>& received) {
  std::vector<Message> messages(sent.size());
  for (size_t i = 0; i < sent.size(); ++i) {
    messages[i] = {from.Narrow(sent[i].first, sent[i].count),
                   to.Narrow(received[i].first, received[i].count)};
  }
  return messages;
}

Tensor OffsetsOn(Device& device, const std::vector<int64_t>& offsets) {
  const Tensor wide = Tensor::Empty(device, {std::ssize(offsets)}, kInt64);
  Launch(kernels::StoreIntegers{offsets, wide});
  return ops::Cast(wide, kInt32).tensor();
}

}  // namespace

TokenExchange::TokenExchange(std::shared_ptr<const parallel::Groups> groups,
                             const SortedChoices& sorted)
    : groups_(std::move(groups)),
      capacity_(CapacityOf(*groups_->expert, sorted)),
      schedule_(ShareCounts(*groups_->expert, sorted, capacity_)),
      rounds_(groups_->expert->LargestOfJob("the experts' rounds", schedule_.rounds())) {}

Tensor TokenExchange::NewBuffer(const Tensor& rows) const {
  return Tensor::Empty(rows.device(), rows.shape().With(0, capacity_), rows.dtype());
}

parallel::Pending TokenExchange::Send(const char* what, const Round& round, const Tensor& rows,
                                      const Tensor& buffer) const {
  return groups_->expert->Start(Collective::kUnevenAllToAll, what,
                                Messages(rows, round.sent, buffer, round.received));
}

void TokenExchange::SendBack(const char* what, const Round& round, const Tensor& buffer,
                             const Tensor& rows) const {
  groups_->expert
      ->Start(Collective::kUnevenAllToAll, what, Messages(buffer, round.received, rows, round.sent))
      .Wait();
}

ExpertMlp::Hidden TokenExchange::Forward(ExpertMlp mlp, const Tensor& rows) const {
  ExpertMlp::Hidden hidden;
  for (int64_t number = rounds_ - 1; number >= 0; --number) {
    hidden = {};
    mlp.offsets = {};
    const Round round = schedule_.At(number);
    Tensor buffer = NewBuffer(rows);
    Send("tokens for experts", round, rows, buffer).Wait();
    if (number == 0 || round.offsets.back() > 0) {
      mlp.offsets = OffsetsOn(rows.device(), round.offsets);
      mlp.used_rows = round.offsets.back();
      hidden = mlp.Up(std::exchange(buffer, {}));
      buffer = mlp.Down(hidden);
    }
    SendBack("the experts' results", round, buffer, rows);
  }
  return hidden;
}

void TokenExchange::Backward(ExpertMlp mlp, ExpertMlp::Hidden hidden, const Tensor& rows,
                             const Tensor& gradient, ExpertMlp::Destinations into) const {
  Tensor own_rows = NewBuffer(rows);
  const Tensor own_gradient = NewBuffer(rows);
  if (into.rows.tensor) into.rows = {own_gradient};
  for (int64_t number = 0; number < rounds_; ++number) {
    mlp.offsets = {};
    const Round round = schedule_.At(number);
    parallel::Pending gradients = Send("the results' gradients", round, gradient, own_gradient);
    // The rows are sent again instead of saved. Round 0 computes while they are on their way.
    parallel::Pending inputs;
    if (number > 0 || into.gate.tensor || into.up.tensor) {
      inputs = Send("tokens for experts", round, rows, own_rows);
    }
    const auto arrived = [&] {
      inputs.Wait();
      return own_rows;
    };
    gradients.Wait();
    if (number == 0 || round.offsets.back() > 0) {
      mlp.offsets = OffsetsOn(rows.device(), round.offsets);
      mlp.used_rows = round.offsets.back();
      if (number > 0) hidden = mlp.Up(arrived());
      mlp.Backward(std::exchange(hidden, {}), own_gradient, arrived, into);
    }
    if (into.rows.tensor) SendBack("the tokens' gradients", round, own_gradient, gradient);
    for (Destination* each : {&into.gate, &into.up, &into.down}) each->accumulate = true;
  }
}

}  // namespace tessera::moe
