"""Reads the layouts that chat data sets have into the one that chat templates take."""

import json
from dataclasses import dataclass
from typing import Any

from .records import parse_embedded
from .report import Refusal, Report, quote

Message = dict[str, Any]

ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "ipython")},
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "ai", "model", "bot", "function_call"), "assistant"),
    **dict.fromkeys(("function", "observation", "function_response"), "tool"),
}
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
# By key, the value that makes a turn a target.
WEIGHT_KEYS = {
    **dict.fromkeys(("weight", "train", "training", "trainable", "loss", "loss_mask"), True),
    "masked": False,
}
# Trainers disagree on which value of "mask" trains, and the others mask a part of a turn.
UNSUPPORTED_TURN_KEYS = ("mask", "train_detail", "training_detail", "loss_scale")
# These are never mere metadata, so a line that has one where it cannot be used is refused.
MEANINGFUL_KEYS = {
    *REASONING_KEYS,
    *("history", "context", "input", "rejected", "tool_calls"),
    *("image", "images", "audio", "audios", "video", "videos"),
}


@dataclass(frozen=True)
class ChatOptions:
    seq_len: int
    field: str | None
    roles: dict[str, str]
    special_tokens: str | None
    ignored_keys: list[str]


@dataclass(frozen=True)
class Conversation:
    messages: list[Message]  # Each has a "role" and a "content", which are strings.
    is_target: list[bool]
    variables: dict[str, Any]  # For the template: "tools", "documents" and the line's own.


def _is_blank(value: Any) -> bool:
    """Tables give each row every column, with such values where it has none."""
    return value is None or value in ("", [], {})


def _pop_one(fields: dict[str, Any], *keys: str) -> Any:
    """Removes keys that are names for one thing, and returns its value."""
    found = {key: value for key in keys if not _is_blank(value := fields.pop(key, None))}
    first = next(iter(found.values()), None)
    if any(value != first for value in found.values()):
        raise Refusal(f"has {' and '.join(map(quote, found))}, which differ; see --ignore-key")
    return first


def _string(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise Refusal(f"has {quote(value)} as {what}, which must be a string")
    return value


def _objects(value: Any, what: str) -> list[dict[str, Any]]:
    if isinstance(value, str):
        value = parse_embedded(value, what)
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise Refusal(f"has {quote(value)} as {what}, which must be a list of objects")
    return value


def _say(role: str, content: Any, key: str) -> Message:
    return {"role": role, "content": _string(content, quote(key))}


def _alpaca_turns(fields: dict[str, Any]) -> list[Message]:
    turns = []
    history = fields.pop("history", None) or []
    if not isinstance(history, list) or any(type(p) is not list or len(p) != 2 for p in history):
        raise Refusal('has a "history" that is not a list of [instruction, output] pairs')
    for asked, answered in history:
        turns += [_say("user", asked, "history"), _say("assistant", answered, "history")]
    instruction = _string(fields.pop("instruction"), '"instruction"')
    more = _pop_one(fields, "input", "context")
    parts = [instruction, "" if more is None else _string(more, '"input"')]
    if fields.get("output") is None and fields.get("response") is None:
        raise Refusal('has an "instruction" but no "output"')
    output = _pop_one(fields, "output", "response")
    return [
        *turns,
        _say("user", "\n\n".join(filter(None, parts)), "instruction"),
        _say("assistant", "" if output is None else output, "output"),
    ]


def _pop_turns(fields: dict[str, Any], field: str | None) -> tuple[list[Message], int]:
    """Returns the turns as they are written, and the index of the first that may be a target."""
    for key in [field] if field else ["messages", "conversations", "conversation"]:
        if not _is_blank(fields.get(key)):
            return _objects(fields.pop(key), quote(key)), 0
    if not field and "instruction" in fields:
        return _alpaca_turns(fields), 0
    if not field and {"prompt", "completion"} <= fields.keys():
        prompt, completion = (
            _objects(value, quote(key)) if isinstance(value, list) else [_say(role, value, key)]
            for key, role in (("prompt", "user"), ("completion", "assistant"))
            for value in [fields.pop(key)]
        )
        return prompt + completion, len(prompt)
    wanted = quote(field) if field else '"messages", "conversations" or "instruction"'
    raise Refusal(f"has no turns in {wanted}; its keys are {quote([*fields][:9])}; see --field")


def _read_role(name: Any, roles: dict[str, str], report: Report) -> str:
    name = _string(name, 'a turn\'s "role" or "from"')
    role = roles.get(name) or ROLES.get(name.strip().lower())
    if role is None:
        report.warn(f"turns of the unknown role {quote(name)} are no targets; see --role")
    return role or name


def _join_parts(parts: list[Any]) -> str:
    texts = []
    for part in parts:
        if isinstance(part, dict):
            rest = {key: value for key, value in part.items() if not _is_blank(value)}
            kind, part = rest.pop("type", "text"), rest.pop("text", "")
            if kind not in ("text", "input_text", "output_text"):
                raise Refusal(f"has a content part of type {quote(kind)}; only text is supported")
            if rest:
                raise Refusal(f"has a content part with the unsupported keys {quote([*rest])}")
        texts.append(_string(part, "a content part"))
    return "".join(texts)


def _read_call(call: dict[str, Any]) -> dict[str, Any]:
    function = call.get("function", call)
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise Refusal(f'has a tool call without a "name": {quote(call)}')
    if unknown := [k for k in function if k not in ("name", "arguments", "id", "type", "index")]:
        raise Refusal(f'has a tool call with {quote(unknown[0])}; it takes "name" and "arguments"')
    if function.get("arguments") in (None, ""):
        function["arguments"] = {}
    if not isinstance(function["arguments"], str | dict):
        raise Refusal(f'has a tool call whose "arguments" are no object: {quote(call)}')
    return call


def _pop_weight(turn: dict[str, Any]) -> bool | None:
    weights = set()
    for key, positive in WEIGHT_KEYS.items():
        if (value := turn.pop(key, None)) is not None:
            if value not in (0, 1):
                raise Refusal(f"has a turn with {quote(key)}: {quote(value)}; it must be 0 or 1")
            weights.add(bool(value) == positive)
    if len(weights) > 1:
        raise Refusal('has a turn whose "weight" another key contradicts; see --ignore-key')
    return weights.pop() if weights else None


def _read_turn(turn: dict[str, Any], options: ChatOptions, report: Report) -> tuple[Message, bool]:
    turn = {k: v for k, v in turn.items() if v is not None and k not in options.ignored_keys}
    name = _pop_one(turn, "role", "from")
    role = _read_role(name, options.roles, report)
    has_content = "content" in turn or "value" in turn
    content = _pop_one(turn, "content", "value")
    calls = _pop_one(turn, "tool_calls", "function_call")
    if (
        name.strip().lower() == "function_call" and calls is None
    ):  # ShareGPT's; the value is the call.
        calls, content = content, None
    if isinstance(calls, str):
        calls = parse_embedded(calls, "a tool call")
    reasoning = _pop_one(turn, *REASONING_KEYS)

    is_parts = isinstance(content, list) and (
        role != "tool" or all(isinstance(p, dict) and {"type", "text"} <= p.keys() for p in content)
    )
    if is_parts:
        content = _join_parts(content)
    elif role == "tool" and content is not None and not isinstance(content, str):
        content = json.dumps(content, ensure_ascii=False)
    if not (has_content or calls or reasoning):
        raise Refusal(f'has a turn of role {quote(name)} whose "content" is missing or null')
    text = "" if content is None else _string(content, '"content"')
    message: Message = {"role": role, "content": text}
    if (calls or reasoning) and role != "assistant":
        raise Refusal(f"has a tool call or reasoning in a turn of role {quote(name)}")
    if calls:
        calls = _objects([calls] if isinstance(calls, dict) else calls, '"tool_calls"')
        message["tool_calls"] = [_read_call(call) for call in calls]
    if reasoning is not None:
        message["reasoning_content"] = _string(reasoning, "reasoning")

    for key in UNSUPPORTED_TURN_KEYS:
        if not _is_blank(turn.get(key)):
            raise Refusal(
                f'has a turn with {quote(key)}; use a "weight" of 0 or 1, or --ignore-key'
            )
    weight = _pop_weight(turn)
    if weight and role != "assistant":
        report.warn(
            f'a {quote(role)} turn has a "weight" of 1, but only the assistant\'s are targets'
        )
    message |= {key: value for key, value in turn.items() if not _is_blank(value)}
    return message, role == "assistant" and weight is not False


def _pop_variables(fields: dict[str, Any]) -> dict[str, Any]:
    variables = fields.pop("chat_template_kwargs", None) or {}
    if not isinstance(variables, dict):
        raise Refusal('has "chat_template_kwargs" that are not an object')
    variables = {key: value for key, value in variables.items() if value is not None}
    for key in ("tools", "functions", "documents"):
        value = fields.pop(key, None)
        if _is_blank(value) or not (items := _objects(value, quote(key))):
            continue
        if key == "functions":
            key, items = "tools", [{"type": "function", "function": item} for item in items]
        if variables.setdefault(key, items) != items:
            raise Refusal(f"has two different lists of {key}; see --ignore-key")
    for key in variables.keys() & {"tools", "documents"}:
        variables[key] = _objects(variables[key], quote(key))
    return variables


def read_conversation(line: dict[str, Any], options: ChatOptions, report: Report) -> Conversation:
    fields = {key: value for key, value in line.items() if key not in options.ignored_keys}
    turns, first_target = _pop_turns(fields, options.field)
    read = [_read_turn(turn, options, report) for turn in turns]
    if not read:
        raise Refusal("has no turns")
    messages = [message for message, _ in read]
    is_target = [wanted and i >= first_target for i, (_, wanted) in enumerate(read)]

    if (system := _pop_one(fields, "system", "system_prompt")) is not None:
        text = _join_parts(system) if isinstance(system, list) else _string(system, '"system"')
        if messages[0]["role"] != "system":
            messages, is_target = [_say("system", text, "system"), *messages], [False, *is_target]
        elif messages[0]["content"] != text:
            raise Refusal('has a "system" key and a system turn that differ; see --ignore-key')
    variables = _pop_variables(fields)

    for key, value in fields.items():
        if _is_blank(value) or (key in WEIGHT_KEYS and value == WEIGHT_KEYS[key]):
            continue
        # KTO's "label" is false for an answer to avoid. A number there is more often a class.
        if key in MEANINGFUL_KEYS or key in WEIGHT_KEYS or (key == "label" and value is False):
            raise Refusal(f"has {quote(key)}, which cannot be used here; see --ignore-key")
        report.warn(f"the key {quote(key)} is not used")
    return Conversation(messages, is_target, variables)
