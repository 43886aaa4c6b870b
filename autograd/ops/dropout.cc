#include "tessera/autograd/ops/dropout.h"

#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/dropout_mask.h"
#include "tessera/autograd/parallel/token_split.h"

namespace tessera::ops {

Variable Dropout(const Variable& x, float probability) {
  RequireDefined("Dropout", "x", x);
  RequireFloating("Dropout", x);
  if (const auto& tokens = parallel::TokenSplit::Current(); tokens && Drops(probability)) {
    tokens->RequireOwn("Dropout", x.tensor());
  }
  const kernels::DropoutMask mask = ForTokens(DrawMask(probability), x.tensor());
  if (mask.probability == 0 || x.tensor().elements() == 0) return x;
  return Record("Dropout", ApplyMask(mask, x.tensor(), Tensor::EmptyLike(x.tensor())), {&x},
                [mask](Gradients& g) {
                  const Tensor gradient = g.Take();
                  g.Give(0, ApplyMask(mask, gradient, Recycle(gradient)));
                });
}

}  // namespace tessera::ops
