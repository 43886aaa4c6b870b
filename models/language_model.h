#pragma once

#include <cstdint>
#include <optional>

#include "tessera/autograd/model.h"

namespace tessera {

// A model that predicts the next token. Its batches hold "tokens" and "targets", both int32
// [samples, length]; a negative target does not count. Packed samples also have "documents", with
// an id for each token's document, and "positions", which restart with each.
class LanguageModel : public Model {
 public:
  virtual int64_t vocabulary() const = 0;
  // Set if the model cannot take a longer sequence at all.
  virtual std::optional<int64_t> most_positions() const = 0;
};

}  // namespace tessera
