"""Turns conversations into samples, and counts what it writes and leaves out."""

import bisect
import itertools
from collections.abc import Iterator
from pathlib import Path

from .audit import check_fields, find_literal_tokens
from .conversation import ChatOptions, Conversation, read_conversation
from .encoder import Encoder
from .marks import Rendering
from .model import Model
from .records import read_records
from .report import Refusal, Report
from .rows import PackingWriter, RowWriter, Sample
from .targets import find_targets
from .template import ChatTemplate


class SampleMaker:
    def __init__(
        self, model: Model, encoder: Encoder, options: ChatOptions, report: Report
    ) -> None:
        if not model.tokenizer.chat_template:
            raise Refusal(f"{model.name} has no chat template; use an instruction-tuned model")
        self._encoder, self._options, self._report = encoder, options, report
        self._length = options.seq_len + 1
        self._template = template = ChatTemplate(model, encoder, report)
        self.stop_tokens = set(template.stop_tokens.values())
        if not template.stop_tokens:
            end = template.end_of_turn or model.tokenizer.eos_token
            cause = (
                f'the {model.stop_file} of {model.name} has no special token as "eos_token_id", so '
                "the tuned model would not stop at the end of its turn"
            )
            if end in encoder.added:
                cause += f"; set it to {encoder.added[end]}, which is {end}"
            if model.stop_file == "generation_config.json":
                raise Refusal(cause)
            report.note(cause)  # Such a folder may hold a tokenizer for a model that is elsewhere.

    def make(self, conversation: Conversation) -> Sample:
        rendering = Rendering(self._template, self._template.adapt(conversation))
        check_fields(rendering, self._report)
        literal = find_literal_tokens(rendering, self._encoder, self._options.special_tokens)
        tokens: list[int] = []
        offsets: list[tuple[int, int]] = []
        for piece in self._encoder.encode_chat(rendering.text, literal):
            tokens += piece.tokens
            offsets += piece.offsets()
            if len(tokens) > self._length:
                break
        is_whole = len(tokens) <= self._length
        del tokens[self._length + 1 :], offsets[self._length + 1 :]

        begins, ends = [begin for begin, _ in offsets], [end for _, end in offsets]
        is_target = [False] * len(tokens)
        for target in find_targets(rendering, len(rendering.text) if is_whole else ends[-1]):
            first = bisect.bisect_right(ends, target.begin)
            last = max(bisect.bisect_left(begins, target.end), first)
            is_target[first:last] = [True] * (last - first)
            is_final = target.turn == len(conversation.messages) - 1 and last <= self._length
            if is_final and (stop := self._missing_stop(tokens[first:last])) is not None:
                tokens[last:], is_target[last:] = [stop], [True]
        is_truncated = len(tokens) > self._length
        return Sample(tokens[: self._length], [False, *is_target[1 : self._length]], is_truncated)

    def _missing_stop(self, answer: list[int]) -> int | None:
        """A base model's template often ends a turn with a token that generate() goes past."""
        stops = self._template.stop_tokens
        if not stops or (answer and answer[-1] in stops.values()):
            return None
        text, token = next(iter(stops.items()))
        advice = ""
        if (end := self._template.end_of_turn) and end not in stops:
            number = self._encoder.added[end]
            advice = f'; to stop at {end} itself, add {number} to "eos_token_id" and prepare again'
        self._report.note(
            f"the chat template does not end the last turn with the model's eos token, so {text} "
            f"was added as a target, for the tuned model to stop{advice}"
        )
        return token


class ChatWriter:
    def __init__(
        self,
        rows: RowWriter | PackingWriter,
        model: Model,
        encoder: Encoder,
        options: ChatOptions,
        report: Report,
    ) -> None:
        self._encoder, self._options, self._report = encoder, options, report
        self._maker = SampleMaker(model, encoder, options, report)
        self._rows = rows
        self._conversations = self._tokens = self._targets = self._truncated = self._dropped = 0
        self._teaches_stop = False
        self.preview = ""

    def add_file(self, path: Path, chunks: Iterator[str]) -> None:
        before = self._conversations
        for record in read_records(path, chunks, None, self._report.skip_invalid):
            with self._report.reading(record.where):
                conversation = read_conversation(record.fields(), self._options, self._report)
                self._add(self._maker.make(conversation))
        if self._conversations == before:
            self._report.note(f"{path} gave no conversation")

    def finish(self) -> str:
        """Writes the header, and returns a summary."""
        limit = f"--seq-len {self._options.seq_len}"
        if self._conversations + self._dropped == 0:
            raise Refusal("the input has no conversation")
        if self._conversations == 0:
            raise Refusal(f"no conversation has a word of the assistant's within {limit}")
        if self._maker.stop_tokens and not self._teaches_stop:
            self._report.note(
                "the model's eos token is a target in no sample, so it will not learn to stop"
            )
        self._rows.finish()
        return (
            f"{self._conversations:,} conversations with {self._targets:,} targets; "
            f"{self._truncated:,} truncated to {limit}, "
            f"{self._dropped:,} left out for having no target"
        )

    def describe_padding(self) -> str:
        rows = self._rows.rows
        padding = 1 - self._tokens / (rows * (self._options.seq_len + 1))
        text = f"{rows:,} rows, of which {padding:.1%} is padding"
        if isinstance(self._rows, PackingWriter):
            return text
        return f"{text}; --pack puts several conversations in a row"

    def _add(self, sample: Sample) -> None:
        if sample.is_truncated:
            self._truncated += 1
            self._report.warn("a conversation is longer than --seq-len, and was truncated")
        if not any(sample.is_target):
            self._dropped += 1
            self._report.warn("a conversation has no target, and was left out")
            return
        self._rows.add(sample)
        self._conversations += 1
        self._tokens += len(sample.tokens)
        self._targets += sum(sample.is_target)
        targets = itertools.compress(sample.tokens, sample.is_target)
        self._teaches_stop = self._teaches_stop or not self._maker.stop_tokens.isdisjoint(targets)
        self.preview = self.preview or self._show(sample)

    def _show(self, sample: Sample) -> str:
        shown = "The first sample, with its targets in [[ ]]:\n"
        pairs = zip(sample.is_target, sample.tokens)
        for is_target, run in itertools.groupby(pairs, key=lambda pair: pair[0]):
            text = self._encoder.decode([token for _, token in run])
            shown += f"[[{text}]]" if is_target else text
        return shown + "\n\n"
