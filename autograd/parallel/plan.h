// A plan says how context and tensor parallelism split a model, by the names of its modules:
//
//   const parallel::Plan plan = {
//       parallel::RowWise("embedding"),
//       parallel::ColumnWise("qkv", {{.heads = 8}, {.heads = 8}, {.heads = 8}}),
//       parallel::RowWise("output"),
//       parallel::ColumnWise("up"),
//       parallel::RowWise("down"),
//       parallel::ColumnWise("head")};
//
// Give it to `Task::parallel_plan`, or to `parallel::Apply`. See docs/parallelism.md.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "tessera/tensor/tensor.h"

namespace tessera::parallel {

// One of the outputs that a layer joins, such as the keys among query, key and value. Each is split
// by itself. Sections with heads have heads of one size; those without are of one size.
struct Section {
  int64_t heads = 0;  // If positive, a rank gets whole heads.
  // For keys and values, if that is more than `heads`. A rank gets those that its queries use, so
  // several ranks may get the same.
  int64_t query_heads = 0;
};

struct Style {
  enum class Kind : uint8_t { kColumnWise, kRowWise, kSequenceWise };

  // It names each module whose path is this, or ends with a dot and this.
  std::string module;
  Kind kind = Kind::kSequenceWise;
  std::vector<Section> sections;
};

using Plan = std::vector<Style>;

// Splits the outputs of a `Linear`, which then all-gathers its input's tokens; the vocabulary of an
// `OutputHead`; or the width of a `Norm` that takes the outputs of a column-wise layer.
inline Style ColumnWise(std::string module, std::vector<Section> sections = {}) {
  return {std::move(module), Style::Kind::kColumnWise, std::move(sections)};
}

// Splits the inputs of a `Linear`, or the vocabulary of an `Embedding`. Either reduce-scatters its
// result, so that each rank is left with its own tokens.
inline Style RowWise(std::string module) { return {std::move(module), Style::Kind::kRowWise}; }

// The module keeps whole parameters, and works on a rank's own tokens. So does any that the plan
// does not name, but an `Embedding` must be named to pick those tokens from its indices.
inline Style SequenceWise(std::string module) { return {std::move(module)}; }

// This rank's own tokens of a tensor that is [batch, length, ...], such as the targets of a loss of
// your own. Positions past the sequence's end hold `padding`, which must not count
// in the loss. Without context and tensor
// parallelism it returns `whole`. Call it in a model's forward, after the embedding.
Tensor OwnTokens(const Tensor& whole, float padding);

}  // namespace tessera::parallel
