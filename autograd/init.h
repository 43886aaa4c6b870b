#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "tessera/tensor/tensor.h"

namespace tessera {

// A parameter's initializer. It can fill any slice with the values that the slice has in the
// unsharded tensor, so no rank ever holds more than its own shard.
class Init {
 public:
  // Fills `values` with the elements from `first` on, in row-major order.
  using Reader = std::function<absl::Status(int64_t first, std::span<float> values)>;

  static Init Constant(float value);
  static Init Normal(float deviation);
  static Init Uniform(float bound);  // In (-bound, bound).
  // The reader is asked for a few MiB at a time. `source` names what it reads, for messages.
  static Init From(Reader reader, std::string source = "");

  // Empty unless the rule is from `From`.
  const Reader& reader() const { return reader_; }
  // Where the values come from: what `From` was given, or such as "Normal(0.02)".
  const std::string& source() const { return source_; }

  // Random values are keyed by `seed`, by the parameter's `name` and by their own index.
  absl::Status Fill(const Tensor& slice, int64_t first, uint64_t seed,
                    const std::string& name) const;

 private:
  using Rule = std::function<absl::Status(const Tensor& slice, int64_t first, uint64_t key)>;

  Init(std::string source, Rule rule) : rule_(std::move(rule)), source_(std::move(source)) {}

  Rule rule_;
  Reader reader_;
  std::string source_;
};

}  // namespace tessera
