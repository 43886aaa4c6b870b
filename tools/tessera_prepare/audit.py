"""Checks that a chat template has kept all that a conversation holds."""

import json
from collections.abc import Iterator

from .encoder import Encoder
from .marks import NONCE, Field, Kind, Mark, Path, Rendering
from .records import walk
from .report import Loss, Refusal, Report, quote

REASONING_TAGS = ("<think>", "</think>")


def _spellings(text: str) -> Iterator[str]:
    """Structured data and tool results may be printed as JSON or as Python."""
    yield text
    yield json.dumps(text, ensure_ascii=False)[1:-1]
    yield json.dumps(text)[1:-1]
    yield repr(text)[1:-1]


def _occurs(text: str, rendering: Rendering) -> bool:
    return any(spelling in rendering.text for spelling in _spellings(text.strip()))


def _report_loss(rendering: Rendering, field: Field, verb: str, report: Report) -> None:
    messages = rendering.conversation.messages
    if field.turn is None:
        cause = f'has "{field.path[0]}", which the chat template {verb}'
        return report.lose(Loss.TEMPLATE, cause, f"--ignore-key {field.path[0]} or ")
    turn = f"turn {field.turn + 1}"
    role = messages[field.turn]["role"]
    if field.kind is Kind.EXTRA:
        report.warn(f"the chat template does not use the key {quote(field.path[2])} of a turn")
    elif field.kind is Kind.CALL:
        report.lose(
            Loss.TEMPLATE,
            f'has a tool call ("tool_calls") in {turn}, which the chat template {verb}',
        )
    elif field.kind is Kind.CONTENT:
        cause = f"has content in {turn}, of role {quote(role)}, which the chat template {verb}"
        advice = (
            "" if role in ("user", "assistant") else f"--role {role}=ROLE renames the role, or "
        )
        report.lose(Loss.TEMPLATE, f"{cause}: {quote(field.text)}", advice)
    elif any(message["role"] == "user" for message in messages[field.turn :]):
        # The model will not see it there when it is served, either.
        report.warn(f"the chat template {verb} the reasoning of turns before the last user turn")
    else:
        report.lose(Loss.REASONING, f"has reasoning in {turn}, which the chat template {verb}")


def check_fields(rendering: Rendering, report: Report) -> None:
    marks: dict[int, list[Mark]] = {}
    for mark in rendering.marks:
        marks.setdefault(mark.field, []).append(mark)
    for number, given in enumerate(rendering.fields):
        field = rendering.marked.get(number)
        if field is None:  # The template has looked at it, so it is enough to find it anywhere.
            if not _occurs(given.text, rendering):
                _report_loss(rendering, given, "changes", report)
            continue
        own = marks.get(number, [])
        if not own:
            if field.text or field.kind is Kind.CALL:
                _report_loss(rendering, field, "leaves out", report)
        elif len(own) < 2 or rendering.text[own[0].offset : own[1].offset] not in _spellings(
            field.text
        ):
            _report_loss(rendering, field, "changes", report)
        elif field != given:
            report.warn("the chat template trims white space around a turn")
    for name, key in (("tools", "description"), ("documents", "title")):
        for path, value in walk(rendering.conversation.variables.get(name)):
            if path[-1:] == (key,) and isinstance(value, str) and not _occurs(value, rendering):
                report.warn(f'the chat template leaves out a "{key}" of the {name}')
    for path, _ in walk(rendering.conversation.variables.get("tools")):
        if path[-2:-1] == ("properties",) and not _occurs(str(path[-1]), rendering):
            report.warn("the chat template leaves out a parameter of the tools")
    for message in rendering.conversation.messages:
        for key, value in message.items():
            is_unmarked = key != "tool_calls" and not isinstance(value, str)
            if is_unmarked and not rendering.template.mentions(key):
                report.warn(f"the chat template does not use the key {quote(key)} of a turn")


def find_literal_tokens(rendering: Rendering, encoder: Encoder, choice: str | None) -> set[int]:
    """Returns the offsets at which the data spells a special token that must stay text.

    `choice` is --special-tokens. Without it, only those that would fake a turn's boundary do.
    """
    found: list[str] = []

    def mark(path: Path, string: str) -> str:
        is_answer = path[0] == "messages" and len(path) > 2
        is_answer = is_answer and rendering.conversation.messages[path[1]]["role"] == "assistant"
        parts = encoder.special_pattern.split(string)
        for i in range(1, len(parts), 2):
            if is_answer and parts[i] in REASONING_TAGS:
                continue
            as_text = choice == "text" if choice else rendering.template.delimits(parts[i])
            encoder.warn_of_special(parts[i], as_text)
            if as_text:
                found.append(parts[i])
                parts[i] = NONCE + parts[i]
        return "".join(parts)

    marked = rendering.with_strings(mark)
    if not found:
        return set()
    parts = rendering.template.render(*marked).split(NONCE)
    if "".join(parts) != rendering.text:
        raise Refusal(
            f"has the special token {found[0]}, which cannot stay text because the chat template "
            "acts on it; see --special-tokens"
        )
    offsets, offset = set(), 0
    for part in parts[:-1]:
        offset += len(part)
        offsets.add(offset)
    return offsets
