"""Finds the stretches of a rendered conversation that the model is to learn."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from .marks import NONCE, Kind, Mark, Rendering, split_marks
from .report import Refusal
from .round_trip import shared_length


@dataclass(frozen=True)
class Target:
    turn: int
    begin: int
    end: int


def _cannot_mask(turn: int, cause: str) -> Refusal:
    return Refusal(f"cannot be masked: in turn {turn + 1}, the chat template {cause}")


def _find_begin(rendering: Rendering, turn: int, first: Mark) -> int:
    """Returns where the turn's header ends, and the markup of its reasoning or call begins.

    The header is what the template puts between the previous turn and an ordinary answer. Only that
    stretch is compared, because a template may render earlier turns otherwise once more follow.
    """
    template = rendering.template
    messages, variables = rendering.with_marks(rendering.marked)
    earlier = {(m.field, m.is_end): m.offset for m in rendering.marks if m.offset <= first.offset}
    earlier = {key: at for key, at in earlier.items() if rendering.fields[key[0]].turn != turn}

    def tail(marked: str) -> tuple[int, str]:
        text, marks = split_marks(marked)
        for mark in reversed(marks):
            if (mark.field, mark.is_end) in earlier:
                return earlier[mark.field, mark.is_end], text[mark.offset :]
        return 0, text

    placeholder = f"{NONCE}answer"
    answer = {"role": "assistant", "content": placeholder}
    before, found, _ = template.render([*messages[:turn], answer], variables).partition(placeholder)
    start, header = tail(before)
    gap = rendering.text[start : first.offset]
    length = shared_length(gap, header)
    # Text that took no marks lies in the header too, and must not become a target.
    unmarked = [f.text.strip() for i, f in enumerate(rendering.fields) if i not in rendering.marked]
    if not found or any(
        words and words in header and header.rfind(words) + len(words) > length
        for words in unmarked
    ):
        raise _cannot_mask(turn, "does not show where the assistant begins")

    # An ordinary answer may have markup too, such as empty reasoning. The prompt stops before it.
    prompt = template.try_render(messages[:turn], variables, prompt=True)
    if prompt and prompt != template.try_render(messages[:turn], variables):
        prompt_start, prompt_tail = tail(prompt)
        if prompt_start == start and header.startswith(prompt_tail):
            length = min(length, len(prompt_tail))
    # A tag that the header shares a part of is the assistant's, and so is an opening <think>.
    for tag in re.finditer(r"<[^<>\s]*>|\[[^\[\]\s]*]", gap):
        opens_reasoning = tag[0] == "<think>" and not gap[tag.end() :].strip()
        if tag.start() < length and (length < tag.end() or opens_reasoning):
            return start + tag.start()
    return start + length


def _find_call_end(rendering: Rendering, turn: int, last: Mark) -> int:
    """Returns where the markup behind a call's last string ends."""
    later = rendering.marks[rendering.marks.index(last) + 1 :]
    limit = later[0].offset if later else len(rendering.text)
    if ending := rendering.template.ends_call.search(rendering.text, last.offset, limit):
        return ending.end()
    messages, variables = rendering.with_marks(rendering.marked)
    text, marks = split_marks(rendering.template.render(messages[: turn + 1], variables))
    for mark in marks:
        if (mark.field, mark.is_end) == (last.field, last.is_end):
            return last.offset + shared_length(
                text[mark.offset :], rendering.text[last.offset : limit]
            )
    raise _cannot_mask(turn, "does not show where the tool call ends")


def find_targets(rendering: Rendering, until: int) -> Iterator[Target]:
    """Yields the assistant's turns that begin before `until`, each with its last token."""
    conversation = rendering.conversation
    by_turn: dict[int | None, list[int]] = {}
    seen = set()
    for index, mark in enumerate(rendering.marks):
        field = rendering.fields[mark.field]
        is_repeat = (mark.field, mark.is_end) in seen
        seen.add((mark.field, mark.is_end))
        if field.turn is None or not conversation.is_target[field.turn] or field.kind is Kind.EXTRA:
            continue
        if not is_repeat:  # A call's name may come again, above its result.
            by_turn.setdefault(field.turn, []).append(index)
        elif field.kind is Kind.CONTENT:
            raise _cannot_mask(field.turn, "repeats what the assistant says")
    for number, field in enumerate(rendering.fields):
        is_answer = field.turn is not None and conversation.is_target[field.turn]
        is_lost = is_answer and number not in rendering.marked and field.text.strip()
        if is_lost and (field.kind is Kind.CONTENT or field.turn not in by_turn):
            raise _cannot_mask(field.path[1], "changes what the assistant says")

    for turn, message in enumerate(conversation.messages):
        if turn not in by_turn:
            continue
        first, last = by_turn[turn][0], by_turn[turn][-1]
        if first > 0 and rendering.marks[first - 1].offset >= until:
            continue
        marks = rendering.marks[first : last + 1]
        if any(rendering.fields[mark.field].turn != turn for mark in marks):
            raise _cannot_mask(turn, "mixes other turns into the assistant's")
        begin, end = marks[0].offset, marks[-1].offset
        kinds = {rendering.fields[mark.field].kind for mark in marks}
        if kinds != {Kind.CONTENT} or (
            "</think>" in message["content"] and _keeps_tag(rendering, begin)
        ):
            begin = _find_begin(rendering, turn, marks[0])
        if Kind.CALL in kinds:
            end = _find_call_end(rendering, turn, marks[-1])
        elif ending := rendering.template.ends_answer.match(rendering.text, end):
            end = ending.end()
        yield Target(turn, begin, end)


def _keeps_tag(rendering: Rendering, offset: int) -> bool:
    return rendering.text[max(offset - 64, 0) : offset].rstrip().endswith("</think>")
