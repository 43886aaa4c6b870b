"""TensorBoard's own reader returns a run's metrics."""

import shutil

import pytest
from harness import TEXT
from tiny_tokenizers import require

events = require("tensorboard.backend.event_processing.event_accumulator")


def assert_has_the_metrics(tessera, reader=None):
    # Without purging, it shows every point that the files hold.
    reader = reader or events.EventAccumulator(
        str(tessera.folder / "run"), purge_orphaned_data=False
    )
    reader.Reload()
    metrics = tessera.metrics()
    tags = {field for step in metrics for field in step} - {"step"}
    assert set(reader.Tags()["scalars"]) == tags
    for tag in tags:
        expected = [(step["step"], pytest.approx(step[tag])) for step in metrics if tag in step]
        assert [(point.step, point.value) for point in reader.Scalars(tag)] == expected


def test_each_field_is_a_tag(tessera):
    flags = "--tensorboard --steps 4 --eval-at-start --eval-every 2 --eval-data"
    tessera.train(flags, TEXT, ranks=2)
    assert_has_the_metrics(tessera)


def test_a_resume_leaves_no_duplicate_or_stale_point(tessera):
    tessera.train("--tensorboard --steps 9 --save-every 3")
    watching = events.EventAccumulator(str(tessera.folder / "run")).Reload()
    for step in (6, 9):
        shutil.rmtree(tessera.folder / f"run/checkpoints/step-{step}")
    assert len(tessera.resume("--steps 5 --lr 0.01")) == 5
    assert_has_the_metrics(tessera)
    assert [point.step for point in watching.Reload().Scalars("loss")] == [1, 2, 3, 4, 5]


def test_a_file_that_was_cut_short_and_a_late_flag_lose_no_point(tessera):
    tessera.train("--steps 2")
    tessera.resume("--steps 4 --tensorboard")
    [file] = (tessera.folder / "run").glob("events.out.tfevents.*")
    file.write_bytes(file.read_bytes()[:-7])
    tessera.resume("--steps 6")
    assert_has_the_metrics(tessera)
