#pragma once

#include <stdexcept>
#include <string>

#include "absl/strings/str_cat.h"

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

template <typename... Parts>
[[noreturn]] void Throw(const Parts&... parts) {
  throw Error(absl::StrCat(parts...));
}

}  // namespace tessera

// Throws `Error` unless `condition` holds. The parts of the message are evaluated only on failure.
#define TESSERA_CHECK(condition, ...) \
  (static_cast<bool>(condition) ? void() : ::tessera::Throw(__VA_ARGS__))
