#pragma once

#include <memory>
#include <vector>

#include "tessera/autograd/parallel/group.h"
#include "tessera/autograd/parallel/slice.h"
#include "tessera/autograd/variable.h"

namespace tessera::parallel {

// How the ranks divide the sequences of one forward pass. A sequence is padded at its end, and cut
// into two chunks for each context-parallel rank. Each gets an early chunk and a late one, so all
// have the same share of causal attention:
//
//   chunk          0 1 2 3 4 5
//   context rank   0 1 2 2 1 0
//
// Those are a rank's *gathered* tokens, which column-wise layers and attention work on. Its *own*
// tokens are its tensor-parallel rank's part of them, and all other ops work on those.
//
// Activations are [batch, tokens, width].
class TokenSplit {
 public:
  TokenSplit(std::shared_ptr<const Groups> groups, int64_t length);

  // This thread's. It lasts from the first embedding of a plan to the end of the outermost module
  // call, and is null outside that.
  static std::shared_ptr<TokenSplit>& Current();
  // Makes one current, unless one is already.
  static const std::shared_ptr<TokenSplit>& Begin(std::shared_ptr<const Groups> groups,
                                                  int64_t length);
  // The current one, for a layer that a plan has split.
  static const std::shared_ptr<TokenSplit>& Require();

  Group& context() const { return *groups_->context; }
  Group& tensor() const { return *groups_->tensor; }

  int64_t length() const { return length_; }  // Without padding.
  bool is_padded() const { return gathered_length_ * context().size() > length_; }
  int64_t gathered_length() const { return gathered_length_; }
  int64_t own_length() const { return gathered_length_ / tensor().size(); }
  int64_t chunk_length() const { return gathered_length_ / 2; }
  // The first (0) or second (1) chunk of a context-parallel rank.
  int Chunk(int rank, int half) const { return half == 0 ? rank : 2 * context().size() - 1 - rank; }

  // In the padded sequence.
  std::vector<Range> GatheredPositions() const;
  std::vector<Range> OwnPositions() const;
  // Among the gathered tokens.
  Range OwnRange() const { return {tensor().rank() * own_length(), own_length()}; }

  // Each takes this rank's tokens from a tensor that has all positions along `dimension`.
  Tensor TakeGathered(const Tensor& whole, int dimension, float padding) const;
  Tensor TakeOwn(const Tensor& whole, int dimension, float padding) const;
  // `TakeGathered`, done once for all the layers that share a RoPE table.
  const Tensor& GatheredRows(const Tensor& table);

  // Each throws unless x is [batch, those tokens, ...].
  void RequireOwn(const char* op, const Tensor& x) const;
  void RequireGathered(const char* op, const Tensor& x) const;

  // Whether x has the shape of a column-wise layer's outputs, of which a rank has only some.
  static bool HasSplitColumns(const Shape& x);
  // Throws if it does, for an op that mixes the entries along `dimension`, and that is the last.
  static void RequireAllColumns(const char* op, const Shape& x, int dimension = -1);

  // The all-gather from own tokens to gathered ones, and the reduce-scatter back.
  Pending StartGather(const Tensor& own, const Tensor& gathered) const;
  Pending StartScatter(const Tensor& gathered, const Tensor& own) const;
  Tensor NewGathered(const Tensor& own) const;
  Tensor NewOwn(const Tensor& gathered) const;
  // The same, into a new tensor that compute may use at once.
  Tensor Gather(const Tensor& own) const;
  Tensor Scatter(const Tensor& gathered) const;

  // The outputs of the latest projection, if it was one column-wise layer of one section, and
  // otherwise 0. Ops that cut them apart tell by it that the plan has not.
  int64_t uncut_outputs = 0;
  int64_t samples = 0;  // Once an embedding has had [batch, length] indices.

 private:
  struct Rows {
    Tensor table;
    Tensor gathered;
  };

  Tensor Take(const Tensor& whole, const Slice& slice, float padding) const;

  std::shared_ptr<const Groups> groups_;
  int64_t length_;
  int64_t gathered_length_;
  std::vector<Rows> rows_;
};

}  // namespace tessera::parallel
