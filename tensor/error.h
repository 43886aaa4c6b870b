#pragma once

#include <stdexcept>
#include <string>

#include "absl/strings/str_cat.h"
#include "tessera/tensor/shape.h"

namespace tessera {

// Misuse of an op, or a failure of the device. The message ends with the current `NameScope`, so an
// error inside a model says which module it came from.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message);
};

// A tensor's value was read during a dry run, in which tensors have no values.
class ValueUnknown : public Error {
 public:
  using Error::Error;
};

namespace internal {

// Older releases of Abseil cannot be taught to print a shape.
inline std::string Printable(const Shape& shape) { return shape.ToString(); }
template <typename Part>
const Part& Printable(const Part& part) {
  return part;  // NOLINT(bugprone-return-const-ref-from-parameter)
}

}  // namespace internal

// A part is a `Shape`, or anything that `absl::StrCat` takes.
template <typename... Parts>
[[noreturn]] void Throw(const Parts&... parts) {
  throw Error(absl::StrCat(internal::Printable(parts)...));
}

}  // namespace tessera

// Throws `Error` unless `condition` holds. The parts of the message are evaluated only on failure.
#define TESSERA_CHECK(condition, ...) \
  (static_cast<bool>(condition) ? void() : ::tessera::Throw(__VA_ARGS__))
