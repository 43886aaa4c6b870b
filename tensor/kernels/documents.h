#pragma once

#include "tessera/tensor/kernel.h"

namespace tessera::kernels {

// For each token, the position at which its document starts. A document is a run of equal ids.
struct DocumentStarts {
  In ids;      // int32 [batch, length].
  Out starts;  // Like `ids`.
  TESSERA_KERNEL(DocumentStarts, ids, starts);
};

}  // namespace tessera::kernels
