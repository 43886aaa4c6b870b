#include "tessera/tensor/name_scope.h"

#include <utility>

namespace tessera {
namespace {

thread_local Name current_name;

}  // namespace

NameScope::NameScope(Name name) : outer_(std::exchange(current_name, std::move(name))) {}

NameScope::~NameScope() { current_name = std::move(outer_); }

const Name& NameScope::Current() { return current_name; }

}  // namespace tessera
