#pragma once

#include <memory>
#include <string>

namespace tessera {

// An immutable string that is cheap to copy. May be null.
using Name = std::shared_ptr<const std::string>;

inline Name MakeName(std::string text) {
  return std::make_shared<const std::string>(std::move(text));
}

// Labels the calling thread's work for the lifetime of this object: allocations take the name as
// their owner, and errors and race reports quote it. Every module call opens one with its path.
class NameScope {
 public:
  explicit NameScope(Name name);
  ~NameScope();
  NameScope(const NameScope&) = delete;
  NameScope& operator=(const NameScope&) = delete;

  static const Name& Current();

 private:
  Name outer_;
};

}  // namespace tessera
