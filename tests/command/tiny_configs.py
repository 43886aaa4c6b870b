"""Tiny configs of every family. What they leave out must get the family's own default."""

import json

# No size divides by three, and none fills a vector. Sequences have 32 tokens.
SIZES = {
    "vocab_size": 131,
    "hidden_size": 28,
    "intermediate_size": 43,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
GROUPED = {"num_key_value_heads": 2, "head_dim": 10}
SLIDING, FULL = "sliding_attention", "full_attention"
ORIGINAL = "original_max_position_embeddings"
YARN = {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 64}
FACTORS = {"short_factor": [1.0, 1.3, 1.7], "long_factor": [1.5, 3.0, 7.0]}
SPACE = ord(" ")


def config(model_type, **keys):
    return {"model_type": model_type} | SIZES | GROUPED | keys


def without(keys, *names):
    return {name: value for name, value in keys.items() if name not in names}


def phi3(**keys):
    """It has no head_dim of its own: the heads have 14 elements, of which 6 are rotated."""
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "partial_rotary_factor": 0.45}
    return without(config("phi3", pad_token_id=SPACE), "head_dim") | heads | keys


def sparse(model_type, **keys):
    """The grouped GEMM that transformers would use for the experts has no float64."""
    return config(model_type, experts_implementation="eager", **keys)


# With the keys of transformers 4, as the released models have them.
FAMILIES = {
    "llama": config("llama", rope_theta=100.0, rope_scaling=YARN, sliding_window=5),
    "mistral": config("mistral", sliding_window=7),
    "qwen2": config(
        "qwen2",
        use_sliding_window=True,
        sliding_window=5,
        max_window_layers=1,
        rope_scaling={"type": "yarn", "factor": 4.0, ORIGINAL: 64},
    ),
    "qwen3": config("qwen3", use_sliding_window=True, sliding_window=11, max_window_layers=0),
    "gemma2": config(
        "gemma2",
        sliding_window=7,
        query_pre_attn_scalar=5,
        attn_logit_softcapping=0.7,
        final_logit_softcapping=2.0,
        hidden_act="silu",
    ),
    "gemma3_text": config(
        "gemma3_text",
        num_hidden_layers=4,
        sliding_window=7,
        sliding_window_pattern=3,
        query_pre_attn_scalar=13,
        rope_theta=500.0,
        rope_local_base_freq=20.0,
        rope_scaling={"rope_type": "linear", "factor": 8.0},
    ),
    "phi3": phi3(sliding_window=13, rope_scaling={"type": "longrope"} | FACTORS, **{ORIGINAL: 31}),
    "olmo2": config("olmo2"),
    "smollm3": config("smollm3", num_hidden_layers=5, pad_token_id=SPACE),
    "mixtral": sparse("mixtral", num_local_experts=5, sliding_window=7),
    "qwen3_moe": sparse(
        "qwen3_moe",
        num_hidden_layers=3,
        num_experts=7,
        num_experts_per_tok=3,
        moe_intermediate_size=13,
        norm_topk_prob=True,
        mlp_only_layers=[1],
        sliding_window=5,
    ),
}

# Each family's other keys and defaults.
VARIANTS = {
    "llama-geglu": config("llama", hidden_act="gelu", use_sliding_window=True, sliding_window=5),
    "llama-yarn-mscale": config(
        "llama",
        rope_parameters=YARN
        | {"rope_theta": 30.0, "mscale": 0.7, "mscale_all_dim": 1.9, "truncate": False}
        | {"beta_fast": 4, "beta_slow": 0.5},
    ),
    "llama-yarn-implied": config(
        "llama",
        rope_scaling=YARN | {"factor": None, "beta_fast": 0, "truncate": None},
        **{ORIGINAL: 300},
    ),
    "llama-longrope": config(
        "llama", head_dim=6, rope_scaling={"rope_type": "longrope", ORIGINAL: 16} | FACTORS
    ),
    "mistral-defaults": without(
        config("mistral", hidden_size=32, num_attention_heads=16), *GROUPED
    ),
    "mistral-no-window": config("mistral", sliding_window=None, hidden_act="gelu_new"),
    "mistral-layer-types": config("mistral", sliding_window=2, layer_types=[FULL, SLIDING]),
    "ministral": config("ministral", head_dim=6, sliding_window=3, layer_types=[SLIDING, FULL]),
    "qwen2-unused-window": config("qwen2", sliding_window=5, max_window_layers=0),
    "qwen2-late-window": config("qwen2", use_sliding_window=True, sliding_window=5),
    "qwen3-layer-types": config(
        "qwen3",
        use_sliding_window=True,
        sliding_window=1,
        layer_types=[SLIDING, FULL],
        attention_bias=True,
        rope_parameters=without(YARN, ORIGINAL) | {"attention_factor": 1.4},
    ),
    "gemma2-defaults": without(config("gemma2"), *GROUPED),
    "gemma2-no-caps": config(
        "gemma2",
        attn_logit_softcapping=None,
        final_logit_softcapping=None,
        attention_bias=True,
        tie_word_embeddings=False,
        hidden_activation="gelu",
        pad_token_id=SPACE,
        sliding_window=5,
        layer_types=[FULL, SLIDING],
    ),
    "gemma3-defaults": config("gemma3_text", num_hidden_layers=7, sliding_window=5),
    "gemma3-layer-types": config(
        "gemma3_text",
        sliding_window=5,
        layer_types=[FULL, SLIDING],
        rope_parameters={FULL: YARN, SLIDING: {"rope_type": "linear", "factor": 2.0}},
        attn_logit_softcapping=0.1,
        final_logit_softcapping=1.5,
    ),
    "gemma3-both-spellings": config(
        "gemma3_text",
        sliding_window=5,
        layer_types=[FULL, SLIDING],
        rope_scaling={"rope_type": "linear", "factor": 8.0},
        rope_parameters={FULL: {"rope_type": "linear", "factor": 2.0, "rope_theta": 300.0}},
    ),
    "phi3-plain": phi3(partial_rotary_factor=1.0, num_key_value_heads=None, embd_pdrop=0.5),
    "phi3-short-factors": phi3(rope_scaling={"type": "su"} | FACTORS, **{ORIGINAL: 32}),
    "phi3-yarn-is-longrope": phi3(
        rope_scaling={"type": "yarn", ORIGINAL: 8} | FACTORS, max_position_embeddings=40000
    ),
    "phi3-odd-head": phi3(hidden_size=26, partial_rotary_factor=0.6),
    "olmo2-biases": config(
        "olmo2", attention_bias=True, tie_word_embeddings=True, pad_token_id=SPACE
    ),
    "smollm3-window": config(
        "smollm3",
        no_rope_layers=[0, 1, 1],
        use_sliding_window=True,
        sliding_window=5,
        attention_bias=True,
        mlp_bias=True,
        pad_token_id=None,
    ),
    "smollm3-interval": config(
        "smollm3", no_rope_layer_interval=2, sliding_window=5, pad_token_id=None
    ),
    "mixtral-defaults": sparse("mixtral", hidden_act="gelu", tie_word_embeddings=True),
    "qwen3-moe-sparse-step": sparse(
        "qwen3_moe",
        num_hidden_layers=4,
        num_local_experts=10,
        moe_intermediate_size=5,
        decoder_sparse_step=2,
        use_sliding_window=True,
        sliding_window=5,
        max_window_layers=3,
        attention_bias=True,
    ),
    "qwen3-moe-no-experts": sparse("qwen3_moe", num_experts=0),
}


def write_config(folder, keys):
    """Returns the folder, which then holds a model with random weights."""
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(keys))
    return folder
