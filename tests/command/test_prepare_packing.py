"""prepare_tokens.py --pack."""

import itertools
import random

import pytest
from preparing import Preparer, json_lines
from tiny_tokenizers import byte_level


def short_chats(count):
    rng = random.Random(0)
    return [
        [
            {"role": role, "content": "".join(rng.choices("abc", k=rng.randint(1, 50)))}
            for role in ("user", "assistant")
        ]
        for _ in range(count)
    ]


def test_rows_hold_every_conversation_whole_and_little_padding(tmp_path):
    preparer, chats = Preparer(tmp_path), short_chats(200)
    padded = preparer.chat(*chats)
    assert "is padding; --pack puts" in padded.output
    expected = sorted(row[:, : row[0].nonzero()[0][-1] + 1].tolist() for row in padded.rows())

    packed = preparer.chat(*chats, flags="--pack")
    found = []
    for row in packed.rows():
        starts = [*(row[2] == 0).nonzero()[0], row.shape[1]]
        for begin, end in itertools.pairwise(starts):
            assert row[2, begin:end].tolist() == [*range(end - begin)]
            if row[0, begin:end].any():
                found.append(row[:2, begin:end].tolist())
    assert sorted(found) == expected
    padding = 1 - sum(len(tokens) for tokens, _ in found) / packed.rows()[:, 0].size
    assert padding < 0.05
    assert f"{padding:.1%} is padding" in packed.output


def test_a_packed_file_has_the_loss_of_a_padded_one(tessera):
    preparer = Preparer(tessera.folder, byte_level(only_ascii=True))
    steps = []
    for flags in ("", "--pack"):
        result = preparer.chat(*short_chats(9), flags=flags)
        flags = ["--steps 1 --seq-len 400 --batch", len(result.rows())]
        steps += tessera.train(*flags, data=result.out, out=len(steps))
    for field in ("loss", "grad_norm", "target_tokens"):
        assert steps[1][field] == pytest.approx(steps[0][field], rel=1e-5)


def test_documents_are_not_packed_here(tmp_path):
    result = Preparer(tmp_path).run(json_lines({"text": "a"}), "--pack")
    result.assert_refused("--pack needs --chat", "--document-end")
