"""prepare_tokens.py on plain text and JSON Lines."""

import gzip
import json

import pytest
from harness import TEXT
from preparing import Preparer, json_lines
from tiny_tokenizers import END, END_OF_TEXT, START, byte_level, sentencepiece, tokenizers

TWO = [{"text": "One."}, {"text": "Zwei\u2028é 😀"}]
TWO_TEXT = f"One.{END_OF_TEXT}Zwei\u2028é 😀{END_OF_TEXT}"
MERGES = [("h", "e"), ("Ġ", "t"), ("Ġt", "he"), ("Ġ", "Ġ"), ("a", "a"), ("Ċ", "Ċ")]


@pytest.fixture
def prepare(tmp_path):
    return Preparer(tmp_path)


def test_a_document_ends_with_the_end_of_text_and_not_with_the_end_of_a_turn(prepare):
    result = prepare.run(json_lines(*TWO, {"text": ""}))
    assert result.text() == TWO_TEXT
    assert f"{len(result.tokens())} tokens from 2 documents" in result.output
    assert "1 empty" in result.output
    assert result.errors == ""


def test_an_end_of_text_that_cannot_be_told_is_asked_for(tmp_path):
    core = tokenizers.Tokenizer.from_str(byte_level().to_str().replace(END_OF_TEXT, "<|odd|>"))
    prepare = Preparer(tmp_path, core)
    prepare.run("a", name="a.txt").assert_refused(END, "--end-of-text")
    prepare.run("a", "--end-of-text <|no|>", "a.txt").assert_refused("is not a token")
    assert prepare.run("a", "--end-of-text <|odd|>", "a.txt").text() == "a<|odd|>"
    assert Preparer(tmp_path, core, stop=[2, 0]).run("a", name="a.txt").text() == "a<|odd|>"


def test_each_document_starts_as_the_tokenizer_starts_a_text(tmp_path):
    core = byte_level()
    core.post_processor = tokenizers.processors.TemplateProcessing(
        single=f"{START} $A", special_tokens=[(START, 1)]
    )
    result = Preparer(tmp_path, core, bos_token=START).run(json_lines(TWO[0], TWO[0]))
    assert result.text() == f"{START}One.{END_OF_TEXT}" * 2


def test_a_large_vocabulary_gets_wide_tokens(tmp_path):
    core = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 70000, END_OF_TEXT: 0, END: 2}, []))
    core.add_special_tokens([END_OF_TEXT, END])
    assert Preparer(tmp_path, core).run("aa", name="a.txt").tokens() == [70000, 70000, 0]


@pytest.mark.parametrize(
    ("contents", "name", "flags"),
    [
        ("\ufeff" + json_lines(*TWO).replace("\n", "\r\n\r\n\ufeff"), "in.JSONL", ""),
        (json.dumps(TWO, indent=2, ensure_ascii=False), "in.json", ""),
        (json_lines(*TWO).replace("\n", ""), "in.jl", ""),
        (json_lines(*TWO).replace('"text"', '"body"'), "in.jsonl.txt", "--field body"),
        (json_lines(*TWO), "in", "--format json"),
    ],
)
def test_json_is_read_as_people_save_it(prepare, contents, name, flags):
    assert prepare.run(contents, flags, name).text() == TWO_TEXT


def test_json_under_another_name_is_not_taken_for_text(prepare):
    contents = json_lines(*TWO)
    prepare.run(contents, name="in.txt").assert_refused("in.txt", "looks like JSON", "--format")
    assert prepare.run(contents, "--format text", "in.txt").text() == contents + END_OF_TEXT
    assert "not as a table" in prepare.run("id,text\n1,a\n", name="in.csv").errors


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"txt": "a"}', 'has no "text"'),
        (b'{"messages": []}', "add --chat"),
        (b'{"text": null}', "not a string"),
        (b'{"text": "a", "text": "b"}', "twice"),
        (b'{"text": "\\ud83d."}', "surrogate"),
        (b'{"text": "a\n"}', "not valid JSON"),
        (b'{"text": "a",}', "not valid JSON"),
        (b'{"text": "a"', "not closed"),
        (b'"a"', "not a JSON object"),
        (b'{"text": "\xe9"}', "not UTF-8"),
        (b'{"text": ' + b"[" * 9999, "more than 64 deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_refused_by_its_number(prepare, line, cause):
    prepare.run(b'{"text": "a"}\n\n' + line).assert_refused("in.jsonl, line 3,", cause)


def test_what_is_not_utf8_text_is_refused_by_name(prepare):
    prepare.run(gzip.compress(b"a"), name="a.txt").assert_refused("gzip")
    prepare.run("a".encode("utf-16"), name="a.txt").assert_refused("UTF-16")
    prepare.run("a".encode("utf-16-le"), name="a.txt").assert_refused("0x00")


def test_skipped_lines_and_unused_keys_are_counted(prepare):
    half_written = {"text": "a " * 99_000 + "\ud83d."}
    lines = json_lines(TWO[0] | {"title": "T"}, half_written, TWO[1] | {"title": "T", "id": 1})
    result = prepare.run(lines, "--skip-invalid --ignore-key id")
    assert result.text() == TWO_TEXT
    assert "1 invalid lines skipped" in result.output
    assert 'the key "title" is not used (2 in all' in result.errors
    assert '"id"' not in result.errors


def test_many_unused_keys_hide_no_other_warning(prepare):
    errors = prepare.run(json_lines({f"k{i}": 1 for i in range(999)} | {"text": END})).errors
    assert len(errors.splitlines()) < 30
    assert "special token" in errors


def test_a_special_token_in_a_document_is_that_token_unless_text_is_asked_for(prepare):
    text = f"a{END_OF_TEXT}b"
    for flags, count in (("", 2), ("--special-tokens text", 1)):
        result = prepare.run(text, flags, "a.txt")
        assert (result.text(), result.tokens().count(0)) == (text + END_OF_TEXT, count)
        assert f'spells the special token "{END_OF_TEXT}"' in result.errors


@pytest.mark.parametrize("style", ["bytes", "metaspace", "prepend"])
def test_a_long_document_has_the_tokens_that_it_has_in_one_piece(tmp_path, style):
    prose = TEXT.read_text()
    core = byte_level(MERGES) if style == "bytes" else sentencepiece(prose, style)
    # Each stretch covers the end of a window.
    text = (prose * 99)[:66_000] + "a" * 66_001 + '世"😀\\' * 16_500 + "  \r\n\n" * 14_000 + "end"
    prepare = Preparer(tmp_path, core)
    expected = [*core.encode(text).ids, 0]
    for contents, name in ((text, "a.txt"), (json_lines({"text": text}), "a.jsonl")):
        result = prepare.run(contents, name=name)
        assert (result.errors, result.tokens()) == ("", expected)


@pytest.mark.parametrize("name", ["LlamaTokenizerFast", "Qwen2Tokenizer"])
def test_tokenizer_json_is_followed_whatever_class_is_named(tmp_path, name):
    prepare = Preparer(tmp_path, byte_level([*MERGES, ("1", "2")]), tokenizer_class=name)
    text = "on the\nstove at 12"
    assert prepare.run(text, name="a.txt").tokens() == [*prepare.core.encode(text).ids, 0]


def test_saved_truncation_and_padding_are_not_applied(tmp_path):
    core = byte_level()
    core.enable_truncation(2)
    core.enable_padding(length=99)
    assert Preparer(tmp_path, core).run(json_lines(*TWO)).text() == TWO_TEXT


def test_text_that_the_tokenizer_changes_is_refused_unless_allowed(tmp_path):
    lower = byte_level()
    lower.normalizer = tokenizers.normalizers.Lowercase()
    for core, text, kept in ((lower, "Ab", "ab"), (byte_level(only_ascii=True), "aéb", "ab")):
        prepare, line = Preparer(tmp_path, core), json_lines({"text": text})
        prepare.run(line).assert_refused("line 1", f'"{text}" decodes to "{kept}"')
        result = prepare.run(line, "--allow tokenizer-changes")
        assert result.text() == kept + END_OF_TEXT
        assert "tokenizer-changes (1 in all" in result.errors


def test_unicode_normalization_is_only_reported(tmp_path):
    core = byte_level()
    core.normalizer = tokenizers.normalizers.NFC()
    result = Preparer(tmp_path, core).run("e\u0301", name="a.txt")
    assert result.text() == "é" + END_OF_TEXT
    assert "NFC" in result.errors
