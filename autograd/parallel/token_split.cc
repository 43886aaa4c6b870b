#include "tessera/autograd/parallel/token_split.h"

#include <numeric>

#include "tessera/autograd/trace.h"
#include "tessera/tensor/error.h"

namespace tessera::parallel {
namespace {

// One for each sample, so that the ranks' parts of it arrive side by side.
std::vector<Message> BySample(const Tensor& send, const Tensor& receive) {
  std::vector<Message> messages;
  messages.reserve(send.shape()[0]);
  for (int64_t sample = 0; sample < send.shape()[0]; ++sample) {
    messages.push_back({send.Narrow(sample, 1), receive.Narrow(sample, 1)});
  }
  return messages;
}

}  // namespace

TokenSplit::TokenSplit(std::shared_ptr<const Groups> groups, int64_t length)
    : groups_(std::move(groups)),
      length_(length),
      gathered_length_(RoundUp(CeilDiv(length, context().size()),
                               std::lcm(context().size() > 1 ? 2 : 1, tensor().size()))) {}

std::shared_ptr<TokenSplit>& TokenSplit::Current() {
  thread_local std::shared_ptr<TokenSplit> current;
  return current;
}

const std::shared_ptr<TokenSplit>& TokenSplit::Begin(std::shared_ptr<const Groups> groups,
                                                     int64_t length) {
  TESSERA_CHECK(length > 0, "context and tensor parallelism cannot split an empty sequence");
  std::shared_ptr<TokenSplit>& current = Current();
  if (current == nullptr) current = std::make_shared<TokenSplit>(std::move(groups), length);
  TESSERA_CHECK(current->length() == length, "context and tensor parallelism cannot split ",
                "sequences of both ", current->length(), " and ", length, " tokens in one forward");
  Trace::Current()->exchanges_tokens = true;
  return current;
}

const std::shared_ptr<TokenSplit>& TokenSplit::Require() {
  TESSERA_CHECK(Current() != nullptr, "a tensor-parallel layer must come after an Embedding that ",
                "the plan names, within one call of the model");
  return Current();
}

std::vector<Range> TokenSplit::GatheredPositions() const {
  if (context().size() == 1) return {{0, gathered_length_}};
  const int64_t chunk = chunk_length();
  return {{Chunk(context().rank(), 0) * chunk, chunk}, {Chunk(context().rank(), 1) * chunk, chunk}};
}

std::vector<Range> TokenSplit::OwnPositions() const {
  return Slice{.ranges = GatheredPositions()}.Locate(OwnRange());
}

Tensor TokenSplit::Take(const Tensor& whole, const Slice& slice, float padding) const {
  TESSERA_CHECK(whole.shape().rank() > slice.dimension && whole.shape()[slice.dimension] == length_,
                "cannot take this rank's tokens from ", whole.Describe(),
                ": it does not have the sequence's ", length_, " positions along dimension ",
                slice.dimension);
  if (slice.ranges == std::vector<Range>{{0, length_}}) return whole;
  const Shape shape = slice.Of(whole.shape());
  Tensor part = slice.ranges.back().end() > length_
                    ? Tensor::Full(whole.device(), shape, whole.dtype(), padding)
                    : Tensor::Empty(whole.device(), shape, whole.dtype());
  slice.Take(whole, part);
  return part;
}

Tensor TokenSplit::TakeGathered(const Tensor& whole, int dimension, float padding) const {
  return Take(whole, {dimension, GatheredPositions()}, padding);
}

Tensor TokenSplit::TakeOwn(const Tensor& whole, int dimension, float padding) const {
  return Take(whole, {dimension, OwnPositions()}, padding);
}

const Tensor& TokenSplit::GatheredRows(const Tensor& table) {
  for (const Rows& rows : rows_) {
    if (rows.table.Aliases(table) && rows.table.shape() == table.shape()) return rows.gathered;
  }
  const bool is_longer = table.shape().rank() == 2 && table.shape()[0] > length_;
  const Tensor whole = is_longer ? table.Narrow(0, length_) : table;
  return rows_.emplace_back(table, TakeGathered(whole, table.shape().rank() - 2, 0)).gathered;
}

void TokenSplit::RequireOwn(const char* op, const Tensor& x) const {
  TESSERA_CHECK(x.shape().rank() >= 3 && x.shape()[1] == own_length(),
                "under context or tensor parallelism, ", op, " takes this rank's own ",
                own_length(), " tokens as [batch, tokens, width], not ", x.Describe());
}

void TokenSplit::RequireGathered(const char* op, const Tensor& x) const {
  TESSERA_CHECK(x.shape().rank() >= 3 && x.shape()[1] == gathered_length_,
                "under context or tensor parallelism, ", op, " takes the ", gathered_length_,
                " tokens that a column-wise layer gives, as [batch, tokens, width], not ",
                x.Describe(), "; the plan must name the layers before it");
}

bool TokenSplit::HasSplitColumns(const Shape& x) {
  const auto& tokens = Current();
  return tokens != nullptr && tokens->tensor().size() > 1 && x.rank() == 3 &&
         x[1] == tokens->gathered_length();
}

void TokenSplit::RequireAllColumns(const char* op, const Shape& x, int dimension) {
  TESSERA_CHECK((dimension != -1 && dimension != 2) || !HasSplitColumns(x),
                "under tensor parallelism, ", op, " cannot work across the columns of ",
                x.ToString(), ": a rank has only some outputs of a column-wise layer");
}

Pending TokenSplit::StartGather(const Tensor& own, const Tensor& gathered) const {
  return tensor().Start(Collective::kAllGather, "tokens", BySample(own, gathered));
}

Pending TokenSplit::StartScatter(const Tensor& gathered, const Tensor& own) const {
  return tensor().Start(Collective::kReduceScatter, "tokens", BySample(gathered, own));
}

Tensor TokenSplit::NewGathered(const Tensor& own) const {
  return Tensor::Empty(own.device(), own.shape().With(1, gathered_length_), own.dtype());
}

Tensor TokenSplit::NewOwn(const Tensor& gathered) const {
  return Tensor::Empty(gathered.device(), gathered.shape().With(1, own_length()), gathered.dtype());
}

Tensor TokenSplit::Gather(const Tensor& own) const {
  Tensor gathered = NewGathered(own);
  StartGather(own, gathered).Wait();
  return gathered;
}

Tensor TokenSplit::Scatter(const Tensor& gathered) const {
  Tensor own = NewOwn(gathered);
  StartScatter(gathered, own).Wait();
  return own;
}

}  // namespace tessera::parallel
