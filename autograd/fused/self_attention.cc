#include "tessera/autograd/fused.h"
#include "tessera/autograd/ops/attend.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/rotate.h"
#include "tessera/autograd/parallel/sections.h"
#include "tessera/autograd/parallel/token_split.h"

namespace tessera::fused {

Variable SelfAttention(Variable qkv, const SelfAttentionOptions& options) {
  ops::RequireDefined("SelfAttention", "qkv", qkv);
  ops::RequireFloating("SelfAttention", qkv);
  int64_t heads = options.heads;
  int64_t key_value_heads = options.key_value_heads == 0 ? heads : options.key_value_heads;
  TESSERA_CHECK(heads > 0 && key_value_heads > 0 && heads % key_value_heads == 0,
                "SelfAttention cannot share ", key_value_heads, " key and value heads among ",
                heads, " query heads");
  const auto& tokens = parallel::TokenSplit::Current();
  if (const int ranks = tokens != nullptr ? tokens->tensor().size() : 1; ranks > 1) {
    tokens->RequireGathered("SelfAttention", qkv.tensor());
    TESSERA_CHECK(heads % ranks == 0, "--tensor-parallel ", ranks, " must divide the ", heads,
                  " query heads");
    key_value_heads =
        std::ssize(parallel::KeyHeadsOf(key_value_heads, heads, tokens->tensor().rank(), ranks));
    heads /= ranks;
  }
  const int64_t head_dim = qkv.shape().columns() / (heads + 2 * key_value_heads);
  TESSERA_CHECK(qkv.shape().rank() == 3 && head_dim > 0 &&
                    head_dim * (heads + 2 * key_value_heads) == qkv.shape()[2],
                "SelfAttention cannot cut ", qkv.tensor().Describe(), " into ", heads,
                " query heads and ", key_value_heads, " each of keys and values");
  if (options.rope) {
    const Shape& table = options.rope.shape();
    TESSERA_CHECK(
        (options.partial_rope ? table.columns() <= head_dim : table.columns() == head_dim) &&
            table.rows() >= (tokens != nullptr ? tokens->length() : qkv.shape()[1]),
        "SelfAttention has ", qkv.shape()[1], " positions and heads of ", head_dim,
        ", but its RoPE table is ", options.rope.Describe());
    qkv = ops::Rotate(std::move(qkv), options.rope, key_value_heads * head_dim, head_dim);
  }
  return ops::AttendToSelf("SelfAttention", qkv, heads, key_value_heads,
                           {.head_dim = head_dim,
                            .scale = options.scale,
                            .dropout = options.dropout,
                            .window = options.window,
                            .softcap = options.softcap,
                            .documents = options.documents});
}

}  // namespace tessera::fused
