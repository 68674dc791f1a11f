"""The tokens stage: from a prompt, plain text or ids to `Tokens`."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from workbench.core.errors import RequestError
from workbench.core.finding import Finding, Findings, worst_first
from workbench.core.record import Record
from workbench.templates.engine.program import Span
from workbench.templates.render import Prompt
from workbench.tokens import checks
from workbench.tokens.load import as_vocabulary
from workbench.tokens.vocabulary import Offsets, Vocabulary

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, repr=False)
class Tokens(Record):
    """A text's tokens, one list for each property.

    `spans` holds the index of the prompt span in which a token begins, and `lines`, `paths` and `items` what that span
    says. `straddling` lists the tokens that mix two origins, and `partial` those that hold part of a character.
    """

    view = "Tokens"

    text: str
    tokenizer: str
    ids: list[int]
    offsets: list[tuple[int, int]]
    assistant_mask: list[int]
    mask_method: str | None
    findings: list[Finding]
    context_length: int | None
    spellings: dict[int, str]
    special_ids: list[int]
    spans: list[int | None]
    lines: list[int | None]
    paths: list[str | None]
    items: list[str | None]
    messages: list[int | None]
    roles: list[str | None]
    straddling: list[int]
    partial: list[int]

    def token_bytes(self, index: int) -> bytes:
        return bytes.fromhex(self.spellings[self.ids[index]])

    @property
    def pieces(self) -> list[str]:
        """Each token's text. Bytes that are no whole character are written as `\\xf0`."""
        texts = texts_by_id(self)
        return [texts[token_id] for token_id in self.ids]

    @property
    def counts(self) -> dict[str, int]:
        """Tokens for each message, for `tools`, and for the `template`'s own text outside them."""
        owners = (
            f"messages[{message}]"
            if message is not None
            else item.partition("[")[0]
            if item
            else "template"
            for message, item in zip(self.messages, self.items, strict=True)
        )
        return dict(Counter(owners))

    def compare_mask(self, mask: Sequence[int] | Any) -> list[Finding]:
        """How a trainer's mask (zeros and ones) or `labels` (-100 where ignored) differs from `assistant_mask`."""
        from workbench.tokens.mask_comparison import compare_masks

        return Findings(compare_masks(mask, self))

    def to_dataframe(self) -> "DataFrame":
        import pandas as pd

        positions, special = pd.RangeIndex(len(self.ids), name="token"), set(self.special_ids)
        columns = {
            "id": self.ids,
            "text": self.pieces,
            "bytes": [self.token_bytes(index) for index in positions],
            "start": [start for start, _ in self.offsets],
            "end": [end for _, end in self.offsets],
            "special": [token_id in special for token_id in self.ids],
            "role": self.roles,
            "message": pd.array(self.messages, dtype="Int64"),
            "path": self.paths,
            "line": pd.array(self.lines, dtype="Int64"),
            "mask": self.assistant_mask,
            "straddles": positions.isin(self.straddling),
            "partial": positions.isin(self.partial),
        }
        return pd.DataFrame(columns, index=positions)

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return (
            f"Tokens({len(self.ids):,} tokens, {sum(self.assistant_mask):,} in the assistant mask)"
        )


def texts_by_id(tokens: Tokens) -> dict[int, str]:
    return {
        key: bytes.fromhex(data).decode(errors="backslashreplace")
        for key, data in tokens.spellings.items()
    }


_START, _END = itemgetter(0), itemgetter(1)


def tokenize(
    source: Prompt | str | Sequence[int],
    tokenizer: Any,
    *,
    add_special_tokens: bool | None = None,
    sanitize_control_tokens: bool = False,
    trust_remote_code: bool = False,
) -> Tokens:
    """The tokens of a prompt, of plain text, or of ids that you already have.

    A prompt's ids equal `apply_chat_template`'s, so control tokens typed in a message stay control tokens unless
    `sanitize_control_tokens` is set. `tokenizer` is a Hub id, a folder, or a transformers or tiktoken object.
    """
    vocabulary = as_vocabulary(tokenizer, trust_remote_code=trust_remote_code)
    if isinstance(source, str):
        ids, offsets = vocabulary.encode(source, add_special_tokens=bool(add_special_tokens))
        return Tokenization(source, ids, offsets, vocabulary).record()
    if not isinstance(source, Prompt):
        ids = vocabulary.check_ids(_given_ids(source))
        text = vocabulary.text_of(ids)
        drift = checks.drift(ids, vocabulary.encode(vocabulary.decode(ids))[0], vocabulary)
        return Tokenization(
            text, ids, vocabulary.align(ids, text), vocabulary, found=drift
        ).record()
    adds = source.add_special_tokens if add_special_tokens is None else add_special_tokens
    ids, offsets = vocabulary.encode(source.text, add_special_tokens=adds)
    if sanitize_control_tokens:
        ids, offsets = _sanitized(source, ids, offsets, vocabulary)
    return Tokenization(source.text, ids, offsets, vocabulary, source).record()


def _given_ids(source: Any) -> Sequence[Any]:
    """One sequence, also as a tensor, a batch of one, or what a tokenizer returns."""
    ids = source["input_ids"] if isinstance(source, Mapping) and "input_ids" in source else source
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    ids = list(ids) if isinstance(ids, Iterator) else ids
    if not isinstance(ids, Sequence) or (ids and isinstance(ids[0], Mapping)):
        raise RequestError(
            f"tokenize takes a prompt, text or ids, not a {type(source).__name__} like this. "
            "For a request, pass wb.render(request, template)."
        )
    if ids and isinstance(ids[0], list | tuple):
        if ids[1:]:
            raise RequestError(f"These ids are a batch of {len(ids)} sequences. Give one of them.")
        return ids[0]
    return ids


def _sanitized(
    prompt: Prompt, ids: list[int], offsets: Offsets, vocabulary: Vocabulary
) -> tuple[list[int], Offsets]:
    typed = set(checks.typed_control_tokens(prompt, ids, offsets, vocabulary))
    if not typed:
        return ids, offsets
    plain: list[int] = []
    for position, (token_id, (start, end)) in enumerate(zip(ids, offsets, strict=True)):
        plain += (
            vocabulary.encode_inside(prompt.text[start:end], as_plain_text=True)
            if position in typed
            else [token_id]
        )
    return plain, vocabulary.align(plain, prompt.text)


class Tokenization:
    """Computes the fields of `Tokens`, each when it is first read."""

    def __init__(
        self,
        text: str,
        ids: list[int],
        offsets: Offsets,
        vocabulary: Vocabulary,
        prompt: Prompt | None = None,
        found: Sequence[Finding] = (),
        *,
        is_expanded: bool = False,
    ) -> None:
        """`is_expanded` says that the model's processor has put each media item's own tokens in."""
        self._is_expanded = is_expanded
        self.text, self.ids, self.offsets = text, ids, offsets
        self._vocabulary, self._prompt, self._found = vocabulary, prompt if text else None, found
        self.tokenizer = vocabulary.name
        self.mask_method = prompt.mask_method if prompt else None

    def record(self) -> Tokens:
        return Tokens.deferred({"ids": self.ids, "offsets": self.offsets}, self.__getattribute__)

    @property
    def context_length(self) -> int | None:
        return self._vocabulary.context_length

    @cached_property
    def assistant_mask(self) -> list[int]:
        """A token is in the mask if any of its characters is, as in transformers."""
        mask, eos = [0] * len(self.ids), self._vocabulary.eos_ids
        # A token that the tokenizer appends has no width and offset 0, which would upset the search.
        placed = len(self.ids)
        while placed and self.offsets[placed - 1][1] == 0:
            placed -= 1
        for start, end in self._prompt.assistant_spans if self._prompt else ():
            first = bisect_right(self.offsets, start, 0, placed, key=_END)
            last = bisect_left(self.offsets, end, first, placed, key=_START)
            # Where a template ends no turn, as GLM's, the next role's marker is the stop token.
            if (
                self.mask_method == "inferred"
                and first < last < placed
                and self._stops_next(last, eos)
            ):
                last += 1
            mask[first:last] = [1] * (last - first)
        return mask

    def _stops_next(self, position: int, eos: frozenset[int]) -> bool:
        if self.ids[position] not in eos or self.ids[position - 1] in eos or self._prompt is None:
            return False
        return self._prompt.span_at(self.offsets[position][0]).path is None

    @property
    def findings(self) -> list[Finding]:
        found = [*self._found, *checks.context_overflow(len(self.ids), self.context_length)]
        if self._prompt:
            own = checks.Checks(
                self._prompt, self.ids, self.offsets, self.assistant_mask, self._vocabulary
            )
            found += [*own.all(), *(() if self._is_expanded else own.uncounted_media())]
        return worst_first(found)

    @cached_property
    def spellings(self) -> dict[int, str]:
        return {
            token_id: self._vocabulary.token_bytes(token_id).hex()
            for token_id in dict.fromkeys(self.ids)
        }

    @property
    def special_ids(self) -> list[int]:
        return sorted(self._vocabulary.special.intersection(self.ids))

    @property
    def partial(self) -> list[int]:
        broken = {key for key, data in self.spellings.items() if not _is_text(bytes.fromhex(data))}
        return [position for position, token_id in enumerate(self.ids) if token_id in broken]

    @cached_property
    def spans(self) -> list[int | None]:
        if self._prompt is None:
            return [None] * len(self.ids)
        starts = [span.start for span in self._prompt.spans]
        return [bisect_right(starts, start) - 1 if end else None for start, end in self.offsets]

    @cached_property
    def _origins(self) -> list[Span | None]:
        """A token that begins with the template's space and goes on into the request's text is the request's."""
        spans = self._prompt.spans if self._prompt else []
        origins = [None if index is None else spans[index] for index in self.spans]
        for position in self.straddling:
            origins[position] = next(span for span in self._touched(position) if span.path)
        for position in range(self._preamble(origins)):
            origins[position] = (span := origins[position]) and span._replace(
                message=None, item=None
            )
        return origins

    def _preamble(self, origins: list[Span | None]) -> int:
        """The tokens of turns that end ahead of all that the request says, such as a default system prompt.

        Templates often write one from inside their loop, but it is no part of the first message.
        """
        own = (
            at
            for at, span in enumerate(origins)
            if span and (span.path or ".content[" in (span.item or ""))
        )
        first = next(own, 0)
        end = max(
            (at + 1 for at in range(first) if self.ids[at] in self._vocabulary.eos_ids), default=0
        )
        while 0 < end < first and self._vocabulary.token_bytes(self.ids[end]).isspace():
            end += 1
        return end

    def _touched(self, position: int) -> list[Span]:
        index, end = self.spans[position], self.offsets[position][1]
        touched: list[Span] = []
        while self._prompt and index is not None and (not touched or touched[-1].end < end):
            touched.append(self._prompt.spans[index + len(touched)])
        return touched

    @cached_property
    def straddling(self) -> list[int]:
        spans = self._prompt.spans if self._prompt else []
        pairs = enumerate(zip(self.spans, self.offsets, strict=True))
        crossing = [
            position
            for position, (index, (_, end)) in pairs
            if index is not None and spans[index].end < end
        ]
        return [
            position
            for position in crossing
            if len({span.path for span in self._touched(position)}) > 1
        ]

    @property
    def lines(self) -> list[int | None]:
        return [span.line if span else None for span in self._origins]

    @property
    def paths(self) -> list[str | None]:
        return [span.path if span else None for span in self._origins]

    @property
    def items(self) -> list[str | None]:
        return [span.item if span else None for span in self._origins]

    @property
    def messages(self) -> list[int | None]:
        return [span.message if span else None for span in self._origins]

    @property
    def roles(self) -> list[str | None]:
        roles = self._prompt.roles if self._prompt else []
        return [None if message is None else roles[message] for message in self.messages]


def _is_text(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data
