"""On GPUs, several streams are ordered by NCCL or become one, and nine ranks coalesce."""

import json

import pytest
from harness import assert_follows_reference

pytestmark = pytest.mark.parametrize("on_each_device", ["cuda"], indirect=True)


@pytest.mark.parametrize(
    ("setting", "streams"),
    [(None, {"communication", "replicas", "tokens"}), ("0", {"communication"})],
)
def test_streams_depend_on_the_launch_order_and_nothing_else_does(
    on_each_device, monkeypatch, setting, streams
):
    """The emulator faults if nothing orders two communicators."""
    tessera = on_each_device
    if setting:
        monkeypatch.setenv("NCCL_LAUNCH_ORDER_IMPLICIT", setting)
    flags = "--check-streams --replicas 2 --context-parallel 2"
    metrics = tessera.train(flags, "--profile", ranks=4)
    assert_follows_reference(metrics, "llama")
    assert metrics[-1]["reserved_bytes"] == tessera.plan(flags, ranks=4)["reserved_bytes"]
    events = json.loads((tessera.folder / "run/trace.json").read_text())["traceEvents"]
    tracks = {event["args"]["name"] for event in events if event["name"] == "thread_name"}
    assert tracks == {"compute", *streams}


def test_nine_ranks_coalesce_as_planned(on_each_device, monkeypatch):
    tessera = on_each_device
    monkeypatch.setenv("TESSERA_EMULATOR_GPUS", "9")
    metrics = tessera.train("--check-streams", ranks=9)
    assert_follows_reference(metrics, "llama")
    plan = tessera.plan(ranks=9)
    assert "CopyColumns" in plan["kernels"]
    assert all(metrics[-1][size] == plan[size] for size in ("peak_bytes", "reserved_bytes"))
