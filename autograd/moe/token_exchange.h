#pragma once

#include <memory>

#include "tessera/autograd/moe/exchange_schedule.h"
#include "tessera/autograd/moe/expert_mlp.h"
#include "tessera/autograd/moe/sorted_choices.h"
#include "tessera/autograd/parallel/group.h"

namespace tessera::moe {

// Expert parallelism for one call of `Experts`: sends each sorted row to the rank that has its
// expert, and the result back.
//
// A rank takes a fixed number of rows at a time, so skew costs rounds and no memory. Only round 0
// keeps its hidden values for backward, which recomputes those of the others. Forward runs that
// round last and backward runs it first, so that no two rounds hold memory together.
class TokenExchange {
 public:
  // The host waits for the counts of the whole group.
  TokenExchange(std::shared_ptr<const parallel::Groups> groups, const SortedChoices& sorted);

  int64_t rounds() const { return rounds_; }

  // `mlp` has this rank's experts, and its offsets are ignored. Replaces `rows` with their results.
  ExpertMlp::Hidden Forward(ExpertMlp mlp, const Tensor& rows) const;
  // `hidden` is what `Forward` gave. If `into.rows` is defined, it is `gradient` itself.
  void Backward(ExpertMlp mlp, ExpertMlp::Hidden hidden, const Tensor& rows, const Tensor& gradient,
                ExpertMlp::Destinations into) const;

 private:
  using Round = ExchangeSchedule::Round;

  Tensor NewBuffer(const Tensor& rows) const;
  parallel::Pending Send(const char* what, const Round& round, const Tensor& rows,
                         const Tensor& buffer) const;
  void SendBack(const char* what, const Round& round, const Tensor& buffer,
                const Tensor& rows) const;

  std::shared_ptr<const parallel::Groups> groups_;
  int64_t capacity_;
  ExchangeSchedule schedule_;
  int64_t rounds_;  // The same in all groups, since all ranks issue the same collectives.
};

}  // namespace tessera::moe
