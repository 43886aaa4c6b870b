#include "tessera/models/parallel_plans.h"

#include <algorithm>

#include "tessera/models/decoder/decoder.h"
#include "tessera/models/gpt2.h"

namespace tessera::parallel {
namespace {

Plan DecoderPlan(const DecoderConfig& config) {
  const Section queries{.heads = config.heads};
  const Section keys{.heads = config.key_value_heads, .query_heads = config.heads};
  Plan plan = {RowWise("embed_tokens"), RowWise("o_proj"), ColumnWise("lm_head")};
  if (config.joined_query_key_value) {
    plan.push_back(ColumnWise("qkv_proj", {queries, keys, keys}));
  } else {
    plan.insert(plan.end(), {ColumnWise("q_proj", {queries}), ColumnWise("k_proj", {keys}),
                             ColumnWise("v_proj", {keys})});
  }
  if (config.query_key_norm == QueryKeyNorm::kAcrossHeads) {
    plan.insert(plan.end(), {ColumnWise("q_norm", {queries}), ColumnWise("k_norm", {keys})});
  }
  // Any other MLP, such as one of experts, keeps whole parameters.
  if (std::ranges::all_of(config.blocks, [](const auto& block) { return block.mlp != nullptr; })) {
    return plan;
  }
  plan.push_back(RowWise("down_proj"));
  if (config.joined_gate) {
    plan.push_back(ColumnWise("gate_up_proj", {Section(), Section()}));
  } else {
    plan.insert(plan.end(), {ColumnWise("gate_proj"), ColumnWise("up_proj")});
  }
  return plan;
}

Plan Gpt2Plan(const Gpt2Config& config) {
  const Section heads{.heads = config.heads};
  return {RowWise("wte"),     SequenceWise("wpe"), ColumnWise("c_attn", {heads, heads, heads}),
          ColumnWise("c_fc"), RowWise("c_proj"),   ColumnWise("lm_head")};
}

}  // namespace

Plan PlanOf(const LanguageModel& model) {
  if (const auto* gpt2 = dynamic_cast<const Gpt2*>(&model)) return Gpt2Plan(gpt2->config());
  const auto* decoder = dynamic_cast<const Decoder*>(&model);
  return decoder != nullptr ? DecoderPlan(decoder->config()) : Plan();
}

}  // namespace tessera::parallel
