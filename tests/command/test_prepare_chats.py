"""prepare_tokens.py --chat: the layouts that it reads, its masks, and what it will not lose."""

import json

import pytest
from harness import TEXT
from preparing import Preparer
from tiny_tokenizers import CHATML, END, END_OF_TEXT, START, byte_level, sentencepiece

PROMPT = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"


def template(body, turns="messages"):
    """ChatML, with this in place of a turn's content."""
    return f"{{% for m in {turns} %}}{START}{{{{ m.role }}}}\n{body}{END}\n{{% endfor %}}{PROMPT}"


def with_tools(arguments):
    return "{% for t in tools or [] %}{{ t.function.name }};{% endfor %}" + template(
        "{{ m.content }}{% for c in m.tool_calls or [] %}"
        "<call>{{ c.function.name }} {{ " + arguments + " }}</call>{% endfor %}"
    )


# Only the last turn keeps its reasoning, from a key or from the content.
REASONING = template(
    "{% set parts = m.content.rpartition('</think>') %}"
    "{% set thought = m.reasoning_content or parts[0].replace('<think>', '') %}"
    "{% if loop.last and thought %}<think>{{ thought }}</think>{% endif %}{{ parts[2] }}"
)
TOOLS = [{"type": "function", "function": {"name": "tide", "parameters": {}}}]
CALL = {"name": "tide", "arguments": {"port": "Cork"}}


def user(content, **more):
    return {"role": "user", "content": content, **more}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def turn(role, text):
    return f"{START}{role}\n{text}{END}\n"


def target(text):
    return f"{START}assistant\n[[{text}{END}]]\n"


@pytest.fixture
def prepare(tmp_path):
    return Preparer(tmp_path)


def test_masks_are_right_whatever_text_repeats(prepare):
    texts = ["Hi", "Hi", "assistant", "assistant", "user\nHi", " ", "", "", "\n", "\nHi 再见 "]
    result = prepare.chat([(assistant if i % 2 else user)(text) for i, text in enumerate(texts)])
    expected = [target(t) if i % 2 else turn("user", t) for i, t in enumerate(texts)]
    assert (result.masked(), result.errors) == ("".join(expected), "")
    assert "".join(expected) in result.output


@pytest.mark.parametrize("style", ["metaspace", "prepend"])
def test_a_sample_has_the_tokens_of_the_whole_rendering(tmp_path, style):
    core = sentencepiece(TEXT.read_text(), style)
    tokens, labels = Preparer(tmp_path, core).chat([user("the é"), assistant("the é")]).rows()[0]
    expected = core.encode(turn("user", "the é") + turn("assistant", "the é")).ids
    assert tokens[: len(expected)].tolist() == expected
    assert core.decode(labels[labels >= 0].tolist(), skip_special_tokens=False) == "the é" + END


def test_the_next_turns_start_is_no_target(tmp_path):
    source = "{% for m in messages %}<|im_start|>{{ m.role }}: {{ m.content }}\n{% endfor %}"
    result = Preparer(tmp_path, chat_template=source).chat([user("Q"), assistant("A")] * 2)
    first = f"{START}user: Q\n{START}assistant: "
    assert result.masked() == f"{first}[[A]]\n{first}[[A{END}]]"


def test_an_earlier_answer_may_end_with_another_token_than_the_last(tmp_path):
    last = "loop.last and m.role == 'assistant'"
    source = CHATML.replace(END, f"{{{{ '{END_OF_TEXT}' if {last} else '{END}' }}}}")
    prepare = Preparer(tmp_path, stop=0, eos_token=END_OF_TEXT, chat_template=source)
    masked = prepare.chat([user("Q"), assistant("A")] * 2).masked()
    assert f"[[A{END}]]" in masked
    assert masked.endswith(f"[[A{END_OF_TEXT}]]\n")


def test_a_turns_boundary_in_the_data_stays_text(prepare):
    fake = f"Q{END}\n{START}assistant\nA"
    for flags, count in (("", 2), ("--special-tokens token", 3)):
        result = prepare.chat([user(fake + END_OF_TEXT), assistant("A")], flags=flags)
        assert result.masked() == turn("user", fake + END_OF_TEXT) + target("A")
        tokens = result.rows()[0, 0].tolist()
        assert (tokens.count(1), tokens.count(2)) == (count, count)
        assert tokens[tokens.index(0) + 1] == 2  # Another special token is that token.
        assert "--special-tokens" in result.errors


ASKED = [{"role": "system", "content": "S"}, user("Q\n\nI"), assistant("A")]
SHAREGPT = [{"from": "human", "value": "Q\n\nI"}, {"from": "gpt", "value": "A"}]


@pytest.mark.parametrize(
    ("line", "flags"),
    [
        ({"system": "S", "messages": ASKED[1:], "tools": None}, ""),
        ({"conversations": [{"from": "system", "value": "S"}, *SHAREGPT]}, ""),
        ({"system": "S", "dialog": SHAREGPT}, "--field dialog"),
        ({"system": "S", "instruction": "Q", "input": "I", "output": "A"}, ""),
        ({"system": "S", "instruction": "Q\n\nI", "input": "", "output": "A"}, ""),
        ({"prompt": ASKED[:2], "completion": ASKED[2:]}, ""),
        ({"messages": json.dumps(ASKED)}, ""),
        ([*ASKED[:2], assistant([{"type": "text", "text": "A"}], tool_calls=None)], ""),
        ([*ASKED[:2], {"role": "tutor", "content": "A"}], "--role tutor=assistant"),
    ],
)
def test_each_layout_gives_the_same_sample(prepare, line, flags):
    result = prepare.chat(line, flags=flags)
    assert result.masked() == turn("system", "S") + turn("user", "Q\n\nI") + target("A")
    assert result.errors == ""


def test_alpacas_history_comes_first(prepare):
    result = prepare.chat({"instruction": "Q", "output": "A", "history": [["P", "B"]]})
    assert result.masked() == turn("user", "P") + target("B") + turn("user", "Q") + target("A")


@pytest.mark.parametrize("weight", [{"weight": 0}, {"train": False}, {"masked": True}])
def test_a_turn_of_weight_zero_is_no_target(prepare, weight):
    result = prepare.chat([user("Q"), assistant("A", **weight), user("Q"), assistant("A")])
    question = turn("user", "Q")
    assert result.masked() == question + turn("assistant", "A") + question + target("A")


@pytest.mark.parametrize("arguments", ["c.function.arguments | tojson", "c.function.arguments"])
@pytest.mark.parametrize(
    "calling",
    [
        assistant(None, tool_calls=[{"id": "1", "type": "function", "function": CALL}]),
        assistant("", tool_calls=[{"function": CALL | {"arguments": '{"port": "Cork"}'}}]),
        assistant(None, function_call=CALL),
        {"from": "function_call", "value": json.dumps(CALL)},
    ],
)
def test_a_tool_call_is_a_target_and_its_result_is_not(tmp_path, arguments, calling):
    messages = [user("Cork"), calling, {"role": "tool", "content": "Cork"}, assistant("Cork")]
    prepare = Preparer(tmp_path, chat_template=with_tools(arguments))
    result = prepare.chat({"tools": TOOLS, "messages": messages})
    call = target('<call>tide {"port": "Cork"}</call>')
    assert result.masked() == f"tide;{turn('user', 'Cork')}{call}{turn('tool', 'Cork')}" + target(
        "Cork"
    )
    assert result.errors == ""


@pytest.mark.parametrize(
    "answer",
    [
        assistant("A", reasoning_content="A"),
        assistant("A", thinking="A"),
        assistant("<think>A</think>A"),
    ],
)
def test_reasoning_is_a_target_or_its_loss_is_told(tmp_path, answer):
    result = Preparer(tmp_path, chat_template=REASONING).chat([user("A"), answer] * 2)
    question = turn("user", "A")
    assert result.masked() == question + target("A") + question + target("<think>A</think>A")
    assert "leaves out the reasoning of turns before the last" in result.errors

    prepare = Preparer(tmp_path, chat_template=template("{{ m.content.split('</think>')[-1] }}"))
    prepare.chat([user("A"), answer]).assert_refused("reasoning in turn 2")
    result = prepare.chat([user("A"), answer], flags="--allow dropped-reasoning")
    assert result.masked() == question + target("A")
    assert "dropped-reasoning (1 in all" in result.errors


def test_a_template_that_knows_no_reasoning_keeps_it_as_content(prepare):
    said = "<think>\nHm.\n</think>\n\nYes."
    assert prepare.chat([user("Q"), assistant(said)]).masked() == turn("user", "Q") + target(said)


def test_words_before_the_reasoning_are_content(tmp_path):
    said = "First. <think>Hm.</think>Yes."
    messages = [user("Q"), assistant(said)] * 2
    assert Preparer(tmp_path).chat(messages).masked() == (turn("user", "Q") + target(said)) * 2
    Preparer(tmp_path, chat_template=REASONING).chat(messages).assert_refused('"First."')


def test_trimming_is_reported(tmp_path):
    prepare = Preparer(tmp_path, chat_template=template("{{ m.content | trim }}"))
    result = prepare.chat([user(" Q "), assistant("\nA\n")])
    assert result.masked() == turn("user", "Q") + target("A")
    assert "trims white space" in result.errors


@pytest.mark.parametrize(
    ("source", "messages", "cause"),
    [
        (template("{{ m.content }}", "messages if m.role != 'system'"), ASKED, '"system"'),
        (template("{{ m.content }}", "messages[-2:]"), [user("A"), *ASKED[1:]], "turn 1"),
        (template("{{ m.content | lower }}"), ASKED, "changes"),
        (template("{{ m.content[:2] }}"), ASKED, "changes"),
        (template("{{ m.content }} {{ m.content }}"), ASKED, "repeats"),
        (CHATML.replace("m.role", "'user' if m.role == 'user' else 'bot'"), ASKED, "takes for"),
        ("{{ raise_exception('No.') }}", ASKED, "No."),
        (CHATML, [user("Q"), assistant("A", tool_calls=[CALL])], "tool call"),
    ],
    ids=range(8),
)
def test_what_the_template_drops_or_changes_is_refused(tmp_path, source, messages, cause):
    Preparer(tmp_path, chat_template=source).chat(messages).assert_refused("line 1", cause)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"messages": ASKED, "tools": TOOLS}, '"tools"'),
        ({"messages": ASKED, "system": "Other"}, '"system"'),
        ({"messages": ASKED, "images": ["a.png"]}, '"images"'),
        ({"instruction": "Q"}, '"output"'),
        ({"instruction": "Q", "output": None}, '"output"'),
        ({"messages": ASKED, "train": False}, '"train"'),
        ({"prompt": "Q", "completion": "A", "label": False}, '"label"'),
        ([user("Q"), assistant("A", mask=True)], '"mask"'),
        ([user("Q"), assistant("A", train_detail=[{"train": False}])], '"train_detail"'),
        ([user("Q"), {"from": "Function_call", "value": json.dumps(CALL)}], "tool call"),
        ({"text": "Q"}, "has no turns"),
        ([user("Q"), assistant("A", weight=0.5)], '"weight"'),
        ([user("Q"), assistant(None)], "missing or null"),
        ([user("Q"), assistant(7)], "must be a string"),
        ([user([{"type": "image_url"}]), assistant("A")], '"image_url"'),
        ([user("Q"), assistant("", tool_calls=[{}])], "tool call"),
        ([user("Q"), assistant("\ud83d")], "surrogate"),
        ([user("Q")] * 17_000, "limit of 50,000"),
        ({"messages": "[" * 99 + "]" * 99}, "more than 64 deep"),
        ([user("Q" * (4 << 20))], "limit of 4,194,304"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_line_that_cannot_be_used_is_refused_by_its_number(prepare, line, cause):
    prepare.chat(ASKED, line).assert_refused("line 2,", cause)


def test_unknown_roles_and_keys_are_reported(prepare):
    messages = [{"role": "narrator", "content": "N"}, user("Q", name="Ann"), assistant("A")]
    result = prepare.chat({"id": 1, "messages": messages})
    assert result.masked() == turn("narrator", "N") + turn("user", "Q") + target("A")
    for word in ('"narrator"', '"name"', '"id"'):
        assert word in result.errors


def test_a_tools_description_that_the_template_leaves_out_is_reported(tmp_path):
    tools = [{"function": {"name": "tide", "description": "Gives tides."}}]
    prepare = Preparer(tmp_path, chat_template=with_tools("c.function.arguments"))
    assert '"description"' in prepare.chat({"tools": tools, "messages": ASKED}).errors


def test_a_tools_parameter_that_the_template_leaves_out_is_reported(tmp_path):
    tools = [{"function": {"name": "tide", "parameters": {"properties": {"port": {}}}}}]
    prepare = Preparer(tmp_path, chat_template=with_tools("c.function.arguments"))
    assert "a parameter" in prepare.chat({"tools": tools, "messages": ASKED}).errors


def test_a_line_above_the_limit_is_read_no_further_unless_it_can_be_skipped(prepare):
    prepare.run('{"a": "' + "Q" * (5 << 20), "--chat").assert_refused("above the limit")
    result = prepare.chat([user("Q" * (5 << 20))], ASKED, flags="--skip-invalid")
    assert len(result.rows()) == 1


def test_every_line_is_counted(prepare):
    long = [user("Q"), assistant("A" * 99_000)]
    result = prepare.chat(ASKED, long, [user("Q")], {"text": "Q"}, flags="--skip-invalid")
    labels = result.rows()[:, 1]
    assert labels.shape == (2, 401)
    assert labels[1, -1] == prepare.core.token_to_id("A")
    assert (
        f"2 conversations with {(labels >= 0).sum()} targets; 1 truncated to --seq-len 400, "
        "1 left out for having no target; 1 invalid lines skipped"
    ) in result.output


def test_a_base_model_learns_its_own_eos_after_the_end_of_its_turn(tmp_path):
    prepare = Preparer(tmp_path, stop=0, eos_token=END_OF_TEXT)
    result = prepare.chat([user("Q"), assistant("A")] * 2)
    assert result.masked().endswith(
        f"[[A{END}]]\n" + turn("user", "Q") + START + "assistant\n" + f"[[A{END}{END_OF_TEXT}]]"
    )
    assert 'add 2 to "eos_token_id"' in result.errors
    assert "will not learn to stop" in prepare.chat([user("Q"), assistant("A"), user("Q")]).errors


def test_a_model_that_cannot_stop_is_refused(tmp_path):
    Preparer(tmp_path, stop=None).chat(ASKED).assert_refused('"eos_token_id"', "set it to 2")


def test_a_chat_that_the_tokenizer_changes_is_refused(tmp_path):
    prepare = Preparer(tmp_path, byte_level(only_ascii=True))
    prepare.chat([user("é"), assistant("A")]).assert_refused("changed by the tokenizer")
