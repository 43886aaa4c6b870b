"""Against transformers itself. The tests that are marked `hub` download GPT-2 and SmolLM2."""

import json
import re
import sys
from pathlib import Path

import pytest
from harness import FIXTURES, SOURCE, TEXT, words
from tiny_tokenizers import PREPARE, byte_level, numpy, require, save, transformers

torch = require("torch")
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def download(name):
    import huggingface_hub

    wanted = ["*.json", "model.safetensors", "merges.txt"]
    return Path(
        huggingface_hub.snapshot_download(name, allow_patterns=wanted, ignore_patterns="*/*")
    )


def loss_in_transformers(folder, tokens, labels=None):
    model, loading = transformers.AutoModelForCausalLM.from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",  # Its grouped GEMM refuses odd widths.
        output_loading_info=True,
    )
    assert not loading["missing_keys"]
    tokens = torch.as_tensor(tokens).long()
    with torch.no_grad():
        logits = model(input_ids=tokens[:, :-1]).logits
    targets = (tokens if labels is None else torch.as_tensor(labels).long())[:, 1:]
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten()).item()


def samples(tokens, step, batch, length):
    return [
        [*map(int, tokens[i * length :][: length + 1])]
        for i in range(step * batch, (step + 1) * batch)
    ]


def prepare(tessera, *arguments):
    return tessera.execute(words(Path(sys.executable), PREPARE, *arguments))


@pytest.mark.parametrize("model", ["llama", "gpt2", "llama3", "qwen2", "qwen3"])
def test_an_export_gives_the_same_loss_in_transformers(tessera, model):
    tessera.train("--steps 5", model=model, ranks=3)
    tessera.succeed("export run tuned")
    expected = loss_in_transformers(tessera.folder / "tuned", samples(TEXT.read_bytes(), 5, 12, 32))
    assert tessera.resume("--steps 6")[-1]["loss"] == pytest.approx(expected, rel=1e-5)


def test_transformers_loads_an_export_in_shards(tessera):
    tessera.train("--steps 1")
    tessera.succeed("export run whole --dtype fp16")
    tessera.succeed("export run shards --dtype fp16 --max-shard-size 20KB")
    assert not (tessera.folder / "shards/model.safetensors").exists()
    tokens = samples(TEXT.read_bytes(), 0, 2, 32)
    whole, shards = (loss_in_transformers(tessera.folder / d, tokens) for d in ("whole", "shards"))
    assert whole == shards


def test_gpt2_with_the_exact_gelu_gives_the_same_loss_in_transformers(tessera):
    model = transformers.AutoModelForCausalLM.from_pretrained(FIXTURES / "gpt2")
    with torch.no_grad():  # The two forms of GELU differ most for inputs of 2 to 3.
        for block in model.transformer.h:
            block.mlp.c_fc.weight *= 0.1
            block.mlp.c_fc.bias.fill_(-2.7)
            block.mlp.c_proj.weight *= 100
    losses = []
    for name in ("gelu", "gelu_new"):
        model.config.activation_function = name
        model.save_pretrained(tessera.folder / name)
        expected = loss_in_transformers(
            tessera.folder / name, samples(TEXT.read_bytes(), 0, 12, 32)
        )
        metrics = tessera.train("--steps 1", model=tessera.folder / name, out=f"{name}-run")
        assert metrics[0]["loss"] == pytest.approx(expected, rel=1e-5)
        losses.append(expected)
    assert losses[0] != pytest.approx(losses[1], rel=3e-5)


def test_prepared_chats_and_their_export_give_the_same_loss_in_transformers(tessera):
    model = save(byte_level(only_ascii=True), tessera.copy_model("llama"))
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello!"}]
    tessera.write("chats.jsonl", (json.dumps({"messages": turns}) + "\n") * 12)
    result = prepare(tessera, "--model llama --chat --seq-len 32 --out chats.npy chats.jsonl")
    assert result.returncode == 0, result.stderr
    rows = numpy.load(tessera.folder / "chats.npy")
    tessera.train("--steps 3", model=model, data=tessera.folder / "chats.npy", ranks=2)
    tessera.succeed("export run tuned")
    expected = loss_in_transformers(tessera.folder / "tuned", rows[:, 0], rows[:, 1])
    assert tessera.resume("--steps 4")[-1]["loss"] == pytest.approx(expected, rel=1e-5)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tessera.folder / "tuned")
    assert tokenizer.decode(rows[0, 1][rows[0, 1] >= 0]) == "Hello!<|im_end|>"


@pytest.mark.hub
@pytest.mark.parametrize("name", ["openai-community/gpt2", CHAT_MODEL])
def test_a_hub_model_is_fine_tuned_on_two_ranks_and_loads_back(tessera, name):
    model = download(name)
    assert prepare(tessera, "--model", model, "--out tokens.bin", TEXT).returncode == 0
    data = tessera.folder / "tokens.bin"
    tokens = numpy.fromfile(data, "<u2", offset=1024)
    assert [*tokens[:-1]] == transformers.AutoTokenizer.from_pretrained(model)(
        TEXT.read_text()
    ).input_ids

    metrics = tessera.train(
        "--steps 6 --batch 4 --lr 1e-4 --dropout 0", model=model, data=data, ranks=2
    )
    assert metrics[0]["loss"] == pytest.approx(
        loss_in_transformers(model, samples(tokens, 0, 4, 32)), abs=1e-4
    )
    tessera.succeed("export run tuned")
    after = loss_in_transformers(tessera.folder / "tuned", samples(tokens, 6, 4, 32))
    assert after < loss_in_transformers(model, samples(tokens, 6, 4, 32)) - 0.5
    assert tessera.resume("--steps 7 --no-save", ranks=2)[-1]["loss"] == pytest.approx(
        after, abs=1e-4
    )
    assert transformers.AutoTokenizer.from_pretrained(tessera.folder / "tuned")("Hi").input_ids


@pytest.mark.hub
def test_long_text_and_json_lines_as_people_save_them(tessera):
    model = download("openai-community/gpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    long = ("Zoë  said:\r\n\r\n 世界's end\n" + TEXT.read_text()) * 120
    tessera.write("long.txt", "\ufeff" + long)
    tessera.write("lines.jsonl", '\ufeff{"text": "One."}\r\n\r\n{"text": "Two\u2028too"}')
    assert prepare(tessera, "--model", model, "--out t.bin long.txt lines.jsonl").returncode == 0
    documents = [tokenizer(text).input_ids for text in (long, "One.", "Two\u2028too")]
    expected = [token for document in documents for token in (*document, tokenizer.eos_token_id)]
    assert [*numpy.fromfile(tessera.folder / "t.bin", "<u2", offset=1024)] == expected

    tessera.write("bad.jsonl", '{"text": "One."}\n{"txt": "Two."}')
    result = prepare(tessera, "--model", model, "--out bad.bin bad.jsonl")
    assert result.returncode == 2
    assert "bad.jsonl, line 2" in result.stderr
    assert not list(tessera.folder.glob("bad.bin*"))


@pytest.mark.hub
def test_only_the_assistants_tokens_are_targets(tessera):
    model = download(CHAT_MODEL)
    chats = [
        ["Hi", "Hello!", "Again?", "Yes, 再见."],
        ["Count", "One " * 99],
        ["Say Hi", "Hi"],
        ["Hm"],
    ]
    roles = ["user", "assistant"] * 2
    lines = [
        {"messages": [{"role": r, "content": c} for r, c in zip(roles, chat)]} for chat in chats
    ]
    tessera.write("chats.jsonl", "".join(json.dumps(line) + "\n" for line in lines))
    result = prepare(tessera, "--model", model, "--chat --seq-len 80 --out chats.npy chats.jsonl")
    assert "[[Hello!<|im_end|>]]" in result.stdout, result.stderr
    assert "3 conversations" in result.stdout
    assert "1 truncated" in result.stdout
    rows = numpy.load(tessera.folder / "chats.npy")
    targets = transformers.AutoTokenizer.from_pretrained(model).decode(rows[0, 1][rows[0, 1] >= 0])
    assert targets == "Hello!<|im_end|>Yes, 再见.<|im_end|>"
    flags = "--steps 1 --batch 3 --seq-len 80 --no-save"
    metrics = tessera.train(flags, model=model, data=tessera.folder / "chats.npy", ranks=2)
    assert metrics[0]["loss"] == pytest.approx(
        loss_in_transformers(model, rows[:, 0], rows[:, 1]), abs=1e-4
    )


def test_a_base_model_that_is_tuned_on_chats_stops_after_its_answer(tessera):
    model = tessera.copy_model("llama", eos_token_id=0, max_position_embeddings=64)
    save(byte_level(only_ascii=True), model, eos_token="<|endoftext|>")
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes."}]
    tessera.write("chats.jsonl", (json.dumps({"messages": turns}) + "\n") * 2)
    result = prepare(tessera, "--model llama --chat --seq-len 32 --out chats.npy chats.jsonl")
    assert result.returncode == 0, result.stderr
    tessera.train("--steps 100 --batch 2 --lr 5e-3", model=model, data=tessera.folder / "chats.npy")
    tessera.succeed("export run tuned")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tessera.folder / "tuned")
    prompt = tokenizer.apply_chat_template(turns[:1], add_generation_prompt=True, tokenize=False)
    tokens = tokenizer(prompt, return_tensors="pt").input_ids
    tuned = transformers.AutoModelForCausalLM.from_pretrained(tessera.folder / "tuned")
    said = tuned.generate(tokens, max_new_tokens=20, do_sample=False)[0]
    assert tokenizer.decode(said) == prompt + "Yes.<|im_end|><|endoftext|>"


@pytest.mark.hub
def test_the_fine_tuning_page_runs_as_written(tessera, prefix, monkeypatch):
    page = (SOURCE / "docs/fine-tuning.md").read_text()
    script = "".join(re.findall("```sh\n(.*?)```", page, re.DOTALL))
    script = re.sub("(?m)^pip install.*", "", script)  # This Python has those packages.
    monkeypatch.setenv("PATH", f"{prefix}/bin:{Path(sys.executable).parent}", prepend=":")
    for name in ("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("OMPI_MCA_rmaps_base_oversubscribe", "1")
    result = tessera.execute(["bash", "-e", tessera.write("page.sh", script)], timeout=1500)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines()[-2:] == re.findall("Both answer `(.*?)`", page) * 2
