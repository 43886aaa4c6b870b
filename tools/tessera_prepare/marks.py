"""Finds where a chat template puts each string of a conversation.

Searching the rendered text would be misled by text that repeats. Instead the conversation is
rendered again with numbered marks around its strings. The marks are trusted only if removing them
gives the first rendering back.
"""

import enum
import re
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from .conversation import Conversation, Message
from .records import walk
from .report import Refusal
from .template import ChatTemplate

MOST_FIELD_RENDERINGS = 500_000  # Bounds the time that one conversation takes.
# Digits pass through JSON escaping and changes of case, and no data has these ones.
NONCE = f"~{secrets.randbelow(10**18):018}~"
MARK = re.compile(rf"{NONCE}(\d+)\.([01])~")
KEY = object()  # Ends the path of a dict's key, as opposed to its value.

Path = tuple[Any, ...]


class Kind(enum.Enum):
    CONTENT = enum.auto()
    REASONING = enum.auto()
    CALL = enum.auto()
    VARIABLE = enum.auto()  # Such as a tool's description.
    EXTRA = enum.auto()  # Another key of a turn.


@dataclass(frozen=True)
class Field:
    """The part [begin, end) of the string at `path`, in {"messages": ..., **variables}."""

    kind: Kind
    path: Path
    string: str
    begin: int
    end: int

    @property
    def turn(self) -> int | None:
        return self.path[1] if self.path[0] == "messages" else None

    @property
    def text(self) -> str:
        return self.string[self.begin : self.end]

    def stripped(self) -> "Field":
        begin = self.end - len(self.text.lstrip())
        return replace(self, begin=begin, end=begin + len(self.text.strip()))


@dataclass(frozen=True)
class Mark:
    field: int
    is_end: bool
    offset: int  # In the text without marks.


def map_strings(value: Any, change: Callable[[Path, str], str], path: Path = ()) -> Any:
    if isinstance(value, str):
        return change(path, value)
    if isinstance(value, list):
        return [map_strings(item, change, (*path, i)) for i, item in enumerate(value)]
    if isinstance(value, dict):
        return {
            change((*path, key, KEY), key): map_strings(item, change, (*path, key))
            for key, item in value.items()
        }
    return value


def _strings(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    for place, item in walk(value, path):
        if place != path and isinstance(place[-1], str):
            yield (*place, KEY), place[-1]
        if isinstance(item, str):
            yield place, item


def _whole(kind: Kind, path: Path, string: str) -> Field:
    # A mark before a key would change the order of keys that the template sorts.
    return Field(kind, path, string, len(string) if path[-1] is KEY else 0, len(string))


def _turn_fields(message: Message, path: Path) -> Iterator[Field]:
    content = _whole(Kind.CONTENT, (*path, "content"), message["content"])
    if "reasoning_content" in message:
        reasoning = message["reasoning_content"]
        yield _whole(Kind.REASONING, (*path, "reasoning_content"), reasoning).stripped()
    if message["role"] == "assistant" and "</think>" in content.string:
        thought, tag, _ = content.string.rpartition("</think>")
        before, opening, _ = thought.partition("<think>")
        begin = len(before + opening) if opening else 0
        if opening and before.strip():
            yield replace(content, end=len(before)).stripped()
        yield Field(Kind.REASONING, content.path, content.string, begin, len(thought)).stripped()
        content = replace(content, begin=len(thought + tag)).stripped()
    if content.text or "tool_calls" not in message:
        yield content
    for i, call in enumerate(message.get("tool_calls", [])):
        inner = (*path, "tool_calls", i, *(["function"] if "function" in call else []))
        for key in ("name", "arguments"):
            for place, string in _strings(call.get("function", call)[key], (*inner, key)):
                if string:
                    yield _whole(Kind.CALL, place, string)
    for key, value in message.items():
        # A tool's result is tied to its call by these, which few templates print.
        links = ("name", "tool_call_id") if message["role"] in ("tool", "ipython") else ()
        is_known = key in ("role", "content", "reasoning_content", "tool_calls", *links)
        if not is_known and isinstance(value, str):
            yield _whole(Kind.EXTRA, (*path, key), value)


def _fields(conversation: Conversation) -> Iterator[Field]:
    for i, message in enumerate(conversation.messages):
        yield from _turn_fields(message, ("messages", i))
    # How much of a schema to show is the template's choice, but each tool must be there.
    for key, wanted in (("tools", ("name",)), ("documents", ("text", "content"))):
        for i, item in enumerate(conversation.variables.get(key, [])):
            own = [(p, s) for p, s in _strings(item, (key, i)) if p[-1] is not KEY and s]
            named = [(p, s) for p, s in own if p[-1] in wanted and len(p) <= 4]
            yield from (_whole(Kind.VARIABLE, *found) for found in (named or own)[:1])


def split_marks(marked: str) -> tuple[str, list[Mark]]:
    parts = MARK.split(marked)
    marks, offset = [], 0
    for i in range(0, len(parts) - 1, 3):
        offset += len(parts[i])
        marks.append(Mark(int(parts[i + 1]), parts[i + 2] == "1", offset))
    return "".join(parts[::3]), marks


class Rendering:
    """A conversation's text, and the marks that could be placed in it."""

    def __init__(self, template: ChatTemplate, conversation: Conversation) -> None:
        self.template = template
        self.conversation = conversation
        self.fields = list(_fields(conversation))
        self.text = template.render(conversation.messages, conversation.variables)
        # By number, the fields that have marks. One that the template trims has them further in.
        self.marked: dict[int, Field] = {}
        self.marks: list[Mark] = []
        self._attempts = 0
        everything = list(enumerate(self.fields))
        if not self._try_marking(everything):
            self._mark_most([(i, field.stripped()) for i, field in everything])
            # It may trim the turns of only some roles.
            padded: dict[str | None, list[tuple[int, Field]]] = {}
            for i, field in everything:
                if field != field.stripped():
                    role = None if field.turn is None else conversation.messages[field.turn]["role"]
                    padded.setdefault(role, []).append((i, field))
            for fields in padded.values():
                self._try_marking(fields)

    def with_marks(self, fields: dict[int, Field]) -> tuple[list[Message], dict[str, Any]]:
        """Returns the messages and the variables, with marks around these fields."""
        by_path: dict[Path, list[tuple[int, Field]]] = {}
        for number, field in fields.items():
            by_path.setdefault(field.path, []).append((number, field))

        def mark(path: Path, string: str) -> str:
            for number, field in sorted(by_path.get(path, []), key=lambda pair: -pair[1].begin):
                marked = f"{NONCE}{number}.0~{field.text}{NONCE}{number}.1~"
                string = string[: field.begin] + marked + string[field.end :]
            return string

        return self.with_strings(mark)

    def with_strings(
        self, change: Callable[[Path, str], str]
    ) -> tuple[list[Message], dict[str, Any]]:
        everything = {"messages": self.conversation.messages, **self.conversation.variables}
        variables = map_strings(everything, change)
        return variables.pop("messages"), variables

    def _try_marking(self, fields: list[tuple[int, Field]]) -> bool:
        self._attempts += 1
        if self._attempts * len(self.fields) > MOST_FIELD_RENDERINGS:
            raise Refusal("cannot be masked: the chat template acts on too many of its turns")
        wanted = self.marked | dict(fields)
        rendered = self.template.try_render(*self.with_marks(wanted))
        if rendered is None:
            return False
        text, marks = split_marks(rendered)
        if text == self.text:
            self.marked, self.marks = wanted, marks
        return text == self.text

    def _mark_most(self, fields: list[tuple[int, Field]]) -> None:
        """Leaves out the fields that the template inspects, where a mark changes what it does."""
        if fields and not self._try_marking(fields) and len(fields) > 1:
            self._mark_most(fields[: len(fields) // 2])
            self._mark_most(fields[len(fields) // 2 :])
