// Input checks that many ops share.
#pragma once

#include "tessera/autograd/variable.h"
#include "tessera/tensor/error.h"

namespace tessera::ops {

// `name` is the argument's, as in the op's declaration.
inline void RequireDefined(const char* op, const char* name, const Tensor& argument) {
  TESSERA_CHECK(argument, op, " was given an undefined tensor as `", name, "`");
}

inline void RequireDefined(const char* op, const char* name, const Variable& argument) {
  RequireDefined(op, name, argument.tensor());
}

inline void RequireFloating(const char* op, const Variable& x) {
  TESSERA_CHECK(x && IsFloating(x.dtype()), op, " takes fp32 or bf16, not ", x.tensor().Describe());
}

inline void RequireCompatible(bool condition, const char* op, const Variable& a,
                              const Variable& b) {
  TESSERA_CHECK(condition, op, " cannot combine ", a.tensor().Describe(), " with ",
                b.tensor().Describe());
}

}  // namespace tessera::ops
