"""Tokenizes text of any length in bounded memory, and checks that the tokens decode to it."""

import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import tokenizers

from .report import Refusal, Report, quote
from .round_trip import any_of, check_round_trip

WINDOW = 1 << 16  # Characters that are tokenized at a time. Each takes up to a kilobyte.
MARGIN = 1 << 10  # The tokens this near a window's end may change with what follows.
SURROGATE = re.compile("[\ud800-\udfff]")
PRIVATE_USE = 0x100000


@dataclass(frozen=True)
class Piece:
    """A stretch of a text's tokens."""

    tokens: list[int]
    _encoding: Any
    _first: int
    _shift: int

    def offsets(self) -> list[tuple[int, int]]:
        """Returns where each token begins and ends in the whole text."""
        spans = self._encoding.offsets[self._first : self._first + len(self.tokens)]
        return [(begin + self._shift, end + self._shift) for begin, end in spans]


def _implied_decoder(core: Any) -> Any:
    """Without a decoder, the library would put a space between any two tokens."""
    steps = str(core.pre_tokenizer)
    if "ByteLevel" in steps:
        return tokenizers.decoders.ByteLevel()
    if "Metaspace" in steps:
        return tokenizers.decoders.Metaspace()
    return None if "Whitespace" in steps else tokenizers.decoders.Fuse()


class Encoder:
    """Takes over the backend of a transformers tokenizer, and changes its settings."""

    def __init__(self, tokenizer: Any, report: Report) -> None:
        # Whatever the tokenizer puts before a text, such as Llama's start token.
        self.start = [t for t in tokenizer("a").input_ids[:1] if t == tokenizer.bos_token_id]
        self._report = report
        self._core = core = tokenizer.backend_tokenizer
        core.no_truncation()
        core.no_padding()
        core.encode_special_tokens = False
        core.post_processor = tokenizers.processors.Sequence([])  # It may trim the offsets.
        if getattr(core.model, "dropout", None):
            core.model.dropout = None
        if core.decoder is None:
            core.decoder = _implied_decoder(core)
        self._added = core.get_added_tokens_decoder()
        self.added: dict[str, int] = {
            token.content: number for number, token in self._added.items()
        }
        named = set(tokenizer.all_special_tokens)
        self.special = {
            text: number
            for text, number in self.added.items()
            if (self._added[number].special or text in named) and text.strip()
        }
        self.special_pattern = any_of(self.special)
        self.largest_token: int = max(core.get_vocab().values())
        self._anchors = [a for a in "a\n0." if self.decode(self._run(a)[0]).lstrip(" ") == a] + [""]

    def decode(self, tokens: list[int]) -> str:
        return str(self._core.decode(tokens, skip_special_tokens=False))

    def warn_of_special(self, token: str, as_text: bool) -> None:
        how = "ordinary text" if as_text else "that token"
        self._report.warn(
            f"the data spells the special token {quote(token)}, which was encoded as {how}; "
            "see --special-tokens"
        )

    def encode_document(self, chunks: Iterable[str], special_as_text: bool) -> Iterator[Piece]:
        return self._encode(chunks, special_as_text, is_document=True)

    def encode_chat(self, text: str, literal: set[int]) -> Iterator[Piece]:
        """Special tokens are parsed, except those that begin at the offsets in `literal`."""
        if literal:
            aliases = self._literal[1]
            if any(alias in text for alias in aliases.values()):
                raise Refusal("has private-use characters beside a special token's text")
            text = self.special_pattern.sub(
                lambda found: found[0] if found.start() in literal else aliases[found[0]], text
            )
        return self._encode([text], bool(literal), is_document=False)

    @functools.cached_property
    def _literal(self) -> tuple[Any, dict[str, str], dict[int, int]]:
        """A tokenizer that takes special tokens for text, and has an alias for each instead.

        An alias is as long as its token, so offsets hold. Also returns each alias's real token.
        """
        core = tokenizers.Tokenizer.from_str(self._core.to_str())
        core.add_special_tokens([self._added[number] for number in self.special.values()])
        core.encode_special_tokens = True
        aliases = {text: chr(PRIVATE_USE + i) * len(text) for i, text in enumerate(self.special)}
        tokens = []
        for text, alias in aliases.items():
            real = self._added[self.special[text]]
            sides = {"lstrip": real.lstrip, "rstrip": real.rstrip}
            tokens.append(tokenizers.AddedToken(alias, normalized=real.normalized, **sides))
        core.add_tokens(tokens)
        return core, aliases, {core.token_to_id(a): self.special[t] for t, a in aliases.items()}

    def _run(self, text: str, literal: bool = False) -> tuple[list[int], Any]:
        core = self._literal[0] if literal else self._core
        try:
            encoding = core.encode(text, add_special_tokens=False)
        except Exception as error:  # Such as for a character that it has no token for.
            raise Refusal(f"cannot be encoded by the tokenizer: {error}") from error
        return encoding.ids, encoding

    def _encode(self, chunks: Iterable[str], literal: bool, is_document: bool) -> Iterator[Piece]:
        # Some tokenizers put a space before any text, so a later window goes behind an anchor.
        anchor = pending = ""
        position = 0
        for chunk, is_last in _windows(chunks):
            if SURROGATE.search(chunk):
                raise Refusal("has half of a surrogate pair, which is no character")
            text = anchor + pending + chunk
            if is_document:
                for token in dict.fromkeys(self.special_pattern.findall(text)):
                    self.warn_of_special(token, literal)
            tokens, encoding = self._run(text, literal)
            first = len(self._run(anchor, literal)[0]) if anchor else 0
            count, cut, next_anchor = len(tokens), len(text), ""
            if not is_last:
                count, cut, next_anchor = self._find_cut(text, tokens, encoding, literal)
            tokens, done = tokens[:count], text[:cut]
            if literal:
                tokens, done = self._resolve_aliases(tokens, done, is_document)
            if (decoded := self.decode(tokens)) != done:
                added = {
                    self._added[t].content: self._added[t] for t in self._added.keys() & tokens
                }
                check_round_trip(done, decoded, added, self._report)
            yield Piece(tokens[first:], encoding, first, position - len(anchor))
            position += cut - len(anchor)
            anchor, pending = next_anchor, text[cut:]

    def _find_cut(
        self, text: str, tokens: list[int], encoding: Any, literal: bool
    ) -> tuple[int, int, str]:
        """Finds a token and an anchor from which the rest is encoded just as it is here."""
        ends = [end for _, end in encoding.offsets]
        words = encoding.word_ids
        counts = [i + 1 for i, end in enumerate(ends) if len(text) / 2 < end <= len(text) - MARGIN]
        counts = [count for count in counts[:-64:-1] if count < len(tokens)]
        for count in sorted(counts, key=lambda count: words[count - 1] == words[count]):
            for anchor in self._anchors:
                expected = self._run(anchor, literal)[0] + tokens[count:]
                if self._run(anchor + text[ends[count - 1] :], literal)[0] == expected:
                    return count, ends[count - 1], anchor
        self._report.warn(
            "a long text was cut where the tokenizer would not, which may add a space"
        )
        return len(tokens), len(text), ""

    def _resolve_aliases(
        self, tokens: list[int], text: str, is_document: bool
    ) -> tuple[list[int], str]:
        _, aliases, real = self._literal
        present = set(tokens)
        for name, number in self.special.items():
            if number in present and name in text:
                raise Refusal(f"has {name}, which this tokenizer cannot encode as ordinary text")
            if not is_document and aliases[name][0] in text:
                text = text.replace(aliases[name], name)
        return [real.get(token, token) for token in tokens], text


def _windows(chunks: Iterable[str]) -> Iterator[tuple[str, bool]]:
    """Yields the text in windows of equal size, and whether each is the last."""
    held = ""
    for chunk in chunks:
        for begin in range(0, len(chunk), WINDOW):
            held += chunk[begin : begin + WINDOW]
            if len(held) > WINDOW:
                yield held[:WINDOW], False
                held = held[WINDOW:]
    if held:
        yield held, True
