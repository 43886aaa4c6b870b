#include "tessera/tensor/error.h"

#include "tessera/tensor/name_scope.h"

namespace tessera {
namespace {

std::string WithScope(const std::string& message) {
  const Name& scope = NameScope::Current();
  if (scope == nullptr) return message;
  const size_t line_end = std::min(message.find('\n'), message.size());
  return absl::StrCat(message.substr(0, line_end), " (in ", *scope, ")", message.substr(line_end));
}

}  // namespace

Error::Error(const std::string& message) : std::runtime_error(WithScope(message)) {}

}  // namespace tessera
