"""A model's chat template, and what rendering small examples shows about it."""

import functools
import inspect
import itertools
import json
import re
from typing import Any

from .conversation import REASONING_KEYS, Conversation, Message
from .encoder import Encoder
from .model import Model
from .records import parse_embedded, walk
from .report import Refusal, Report, quote
from .round_trip import any_of

MOST_VALUES = 50_000  # A template may indent each by hundreds of characters.
SYSTEM: Message = {"role": "system", "content": "Probe rule"}
QUESTION: Message = {"role": "user", "content": "Probe question"}
ANSWER: Message = {"role": "assistant", "content": "Probe answer"}


class ChatTemplate:
    def __init__(self, model: Model, encoder: Encoder, report: Report) -> None:
        self._tokenizer = tokenizer = model.tokenizer
        self._report = report
        self._reserved = {"messages", *inspect.signature(tokenizer.apply_chat_template).parameters}
        self._reserved -= {"tools", "documents"}
        self._checked_roles = {"user", "assistant"}
        self.source = str(tokenizer.chat_template)
        self.example = self.try_render([QUESTION, ANSWER], {}) or ""
        self._with_system = self.try_render([SYSTEM, QUESTION, ANSWER], {}) or ""

        added = {number: text for text, number in encoder.added.items() if text.strip()}
        self.stop_tokens = {added[t]: t for t in model.stop_tokens if t in added}
        stops = {*self.stop_tokens, *filter(None, [tokenizer.eos_token])}
        any_added = any_of(added.values())
        # What the template puts behind an answer, up to the token that ends the turn.
        after = self.example.partition(ANSWER["content"])[2]
        tokens = list(any_added.finditer(after))
        end = min(
            tokens, key=lambda t: (t[0] not in self.stop_tokens, t[0] not in stops), default=None
        )
        closing = after[: end.end()].strip() if end else ""
        self.end_of_turn = end[0] if end else None
        self.ends_call = any_of({*stops, *filter(None, [self.end_of_turn])})
        # An answer that is not the last may end as a question does.
        question = (self.try_render([QUESTION], {}) or "").partition(QUESTION["content"])[2]
        endings = {*stops, *(token[0] for token in tokens), *any_added.findall(question)[:1]}
        self.ends_answer = re.compile(
            rf"\s*(?:{re.escape(closing) or '(?!)'}|{any_of(endings).pattern})"
        )

    def render(
        self, messages: list[Message], variables: dict[str, Any], prompt: bool = False
    ) -> str:
        # Templates know reasoning by several names.
        messages = [
            m | dict.fromkeys(REASONING_KEYS, m["reasoning_content"])
            if "reasoning_content" in m
            else m
            for m in messages
        ]
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    messages, tokenize=False, add_generation_prompt=prompt, **variables
                )
            )
        except Exception as error:  # A template may raise anything.
            roles = quote([*dict.fromkeys(message["role"] for message in messages)])
            raise Refusal(
                f"does not suit the chat template: {error} (its roles: {roles})"
            ) from error

    def try_render(
        self, messages: list[Message], variables: dict[str, Any], prompt: bool = False
    ) -> str | None:
        try:
            return self.render(messages, variables, prompt)
        except Refusal:
            return None

    def delimits(self, token: str) -> bool:
        """Whether a special token begins or ends turns."""
        return token in self.example + self._with_system or bool(self.ends_answer.match(token))

    def mentions(self, key: str) -> bool:
        return re.search(rf"\b{re.escape(key)}\b", self.source) is not None

    def adapt(self, conversation: Conversation) -> Conversation:
        """Returns the conversation with its tool calls in the form that this template takes."""
        for key in conversation.variables.keys() - {"tools", "documents"}:
            if key in self._reserved:
                raise Refusal(
                    f'has {quote(key)} in "chat_template_kwargs", where it is not allowed'
                )
            if not self.mentions(key):
                self._report.warn(f"the chat template does not use the variable {quote(key)}")
        messages: list[Message] = [
            m | {"tool_calls": [*map(self._adapt_call, m["tool_calls"])]}
            if "tool_calls" in m
            else m
            for m in conversation.messages
        ]
        values = walk([messages, conversation.variables])
        if next(itertools.islice(values, MOST_VALUES, None), None):
            raise Refusal(f"is above the limit of {MOST_VALUES:,} JSON values")
        for role in {message["role"] for message in messages} - self._checked_roles:
            self._check_role(role, messages, conversation.variables)
        return Conversation(messages, conversation.is_target, conversation.variables)

    def _check_role(self, role: str, messages: list[Message], variables: dict[str, Any]) -> None:
        """A template whose last branch is the assistant's gives it every role that it lacks."""
        as_given, as_assistant, as_user = (
            self.try_render(
                [m | {"role": r} if m["role"] == role else m for m in messages], variables
            )
            for r in (role, "assistant", "user")
        )
        if as_given is not None and as_given == as_assistant != as_user:
            raise Refusal(
                f"has the role {quote(role)}, which the chat template takes for the assistant; "
                "see --role"
            )
        self._checked_roles.add(role)

    def _shape_call(self, call: dict[str, Any], arguments: Any) -> dict[str, Any]:
        if "function" in call:
            return call | {"function": call["function"] | {"arguments": arguments}}
        if not re.search(r"""\.function\b|\[\\?["']function\\?["']]""", self.source):
            return call | {"arguments": arguments}
        rest = {key: value for key, value in call.items() if key not in ("name", "arguments")}
        return {
            "type": "function",
            **rest,
            "function": {"name": call["name"], "arguments": arguments},
        }

    @functools.cached_property
    def _argument_types(self) -> set[type]:
        """Given the wrong one, a template quotes JSON a second time or prints a Python dict."""

        def render(arguments: Any) -> str:
            call = self._shape_call({"id": "123456789", "name": "probe"}, arguments)
            schema = {"type": "object", "properties": {}}
            tool = {"name": "probe", "description": "Probes.", "parameters": schema}
            turn = {"role": "assistant", "content": "", "tool_calls": [call]}
            tools = [{"type": "function", "function": tool}]
            return self.try_render([QUESTION, turn], {"tools": tools}) or ""

        arguments = {"probe_key": "probe_value"}
        types: set[type] = set()
        if json.dumps(arguments) in render(json.dumps(arguments)):
            types.add(str)
        if "probe_value" in (text := render(arguments)) and repr(arguments) not in text:
            types.add(dict)
        return types or {str, dict}

    def _adapt_call(self, call: dict[str, Any]) -> dict[str, Any]:
        arguments = call.get("function", call)["arguments"]
        if type(arguments) in self._argument_types:
            return self._shape_call(call, arguments)
        if isinstance(arguments, dict):
            return self._shape_call(call, json.dumps(arguments, ensure_ascii=False))
        parsed = parse_embedded(arguments, 'a tool call\'s "arguments"')
        if not isinstance(parsed, dict):
            raise Refusal(f'has a tool call whose "arguments" are no object: {quote(arguments)}')
        return self._shape_call(call, parsed)
