"""A mixture of experts against a dense model with as many active parameters, and against FSDP2."""

import json
import statistics
from functools import partial

from runs import MEDIUM, Failure, Job, Runner, succeeded
from table import heading, row, spread

EXPERTS, TOP_K = 8, 2


def sparse_twin(runner: Runner, dense: Job, peer_method: str) -> Job:
    """The same job on a Mixtral whose active experts are together as wide as the dense MLP."""
    config = json.loads((dense.model / "config.json").read_text())
    config |= {
        "architectures": ["MixtralForCausalLM"],
        "model_type": "mixtral",
        "num_key_value_heads": config.get("num_key_value_heads", config["num_attention_heads"]),
        "intermediate_size": config["intermediate_size"] // TOP_K,
        "num_local_experts": EXPERTS,
        "num_experts_per_tok": TOP_K,
        "experts_implementation": peer_method,
    }
    folder = runner.folder / f"{dense.model.name}-{EXPERTS}-experts-{peer_method}"
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return dense.but(model=folder)


def compare_experts(runner: Runner, ranks: int, quick: bool) -> None:
    dense = MEDIUM.but(ranks=ranks)
    sparse = sparse_twin(runner, dense, "eager")
    own = {
        f"Tessera, top {TOP_K} of {EXPERTS} experts": partial(runner.tessera, sparse),
        "Tessera, dense": partial(runner.tessera, dense),
    }
    theirs = {}
    if runner.has("torch") and runner.has("transformers"):
        theirs["FSDP2, a loop over the experts"] = partial(runner.peer, sparse)
        if not quick:
            grouped = sparse_twin(runner, dense, "grouped_mm")
            theirs["FSDP2, grouped_mm"] = partial(runner.peer, grouped)
    outcomes = runner.in_turn(own | theirs, peers=theirs)
    ours = succeeded(next(iter(outcomes.values())))
    heading(dense.name, "Step", "Peak RSS", "Tessera's time with experts, against this")
    for name, results in outcomes.items():
        if isinstance(results, Failure):
            row(name, results, "", "")
            continue
        row(
            runner.label(name, results),
            f"{statistics.median(result.seconds for result in results) * 1000:,.1f} ms",
            f"{max(result.rss_bytes for result in results) / 2**20:,.0f} MiB",
            "" if results is ours else spread(a.seconds / b.seconds for a, b in zip(ours, results)),
        )
