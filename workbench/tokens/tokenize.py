"""The tokens stage: from a prompt, plain text or ids to `Tokens`."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import repeat
from operator import itemgetter
from typing import TYPE_CHECKING, Annotated

from workbench.core.errors import RenderError, RequestError, WorkbenchError
from workbench.core.finding import Finding, Findings, worst_first
from workbench.core.record import UNLESS_EMPTY, Record
from workbench.core.text import count
from workbench.templates.recovery import recover
from workbench.templates.render import Prompt
from workbench.templates.template import Template, TemplateLike
from workbench.tokens import checks
from workbench.tokens.characters import is_whole
from workbench.tokens.load import as_vocabulary
from workbench.tokens.mask_comparison import IGNORED_LABEL, ArrayLike, compare_masks
from workbench.tokens.models import template_for
from workbench.tokens.origins import TokenOrigins
from workbench.tokens.pasted_ids import ID_KEYS, MASK_KEYS, read_pasted
from workbench.tokens.vocabulary import Offsets, Vocabulary

if TYPE_CHECKING:
    from pandas import DataFrame

GivenIds = Sequence[int] | ArrayLike | Mapping[str, object]
"""One sequence of ids: as a list, a tensor, a batch of one, or what a tokenizer returns."""

_START = itemgetter(0)
_END = itemgetter(1)


@dataclass(frozen=True, repr=False)
class Tokens(Record):
    """A text's tokens, with one list for each property.

    `spans` holds the index of the prompt span in which a token begins, and `lines`, `paths` and
    `items` what that span says. `straddling` lists the tokens that mix two origins, and `partial`
    those that hold part of a character. `spellings` holds each id's bytes, in hexadecimal.
    `max_length` is where an audit cuts the row: no token from there on is in the mask.

    Ids get their roles from the markers of the model's template. Their `expected_mask` is what
    should be trained, and their `assistant_mask` what their labels do train, if they have any.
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
    max_length: Annotated[int | None, UNLESS_EMPTY] = None
    expected_mask: Annotated[list[int], UNLESS_EMPTY] = field(default_factory=list)

    def token_bytes(self, index: int) -> bytes:
        """The bytes of the token at a position."""
        return bytes.fromhex(self.spellings[self.ids[index]])

    @property
    def pieces(self) -> list[str]:
        """Each token's text. Bytes that are no whole character are written as `\\xf0`."""
        texts = texts_by_id(self)
        return [texts[token_id] for token_id in self.ids]

    @property
    def counts(self) -> dict[str, int]:
        """The number of tokens for each message, for `tools`, and for the `template`'s own text."""
        names = message_paths(self)
        return dict(Counter(map(_counted_under, repeat(names), self.messages, self.items)))

    def compare_mask(self, mask: GivenIds | str) -> list[Finding]:
        """How a trainer's mask differs from what should be trained, and why.

        `mask` is zeros and ones, or `labels`: the ids, with -100 where a token is ignored. It may
        be in a dict, under `labels`, and it may be the text that Python printed for any of these.
        A dict's `input_ids` are compared too.
        """
        return Findings(compare_masks(mask, self))

    def to_dataframe(self) -> "DataFrame":
        """A table with one row for each token."""
        import pandas as pd

        positions = pd.RangeIndex(len(self.ids), name="token")
        special_ids = set(self.special_ids)
        columns = {
            "id": self.ids,
            "text": self.pieces,
            "bytes": [self.token_bytes(position) for position in positions],
            "start": [start for start, _ in self.offsets],
            "end": [end for _, end in self.offsets],
            "special": [token_id in special_ids for token_id in self.ids],
            "role": self.roles,
            "message": pd.array(self.messages, dtype="Int64"),
            "path": self.paths,
            "line": pd.array(self.lines, dtype="Int64"),
            "mask": self.assistant_mask,
            "straddles": positions.isin(self.straddling),
            "partial": positions.isin(self.partial),
        }
        if self.expected_mask:
            columns["expected"] = self.expected_mask
        return pd.DataFrame(columns, index=positions)

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        trained = sum(self.assistant_mask)
        return f"Tokens({len(self.ids):,} tokens, {trained:,} in the assistant mask)"


def message_paths(tokens: Tokens) -> dict[int, str]:
    """Where each message was sent: for another protocol, that may be `system` or `input[3]`."""
    owners = set(zip(tokens.messages, tokens.items, strict=True))
    paths = {message: f"messages[{message}]" for message, _ in owners if message is not None}
    for message, item in sorted(owners, key=str, reverse=True):
        if message is not None and item and not item.startswith(("tools", "documents")):
            paths[message] = item.partition(".")[0]
    return paths


def _counted_under(names: dict[int, str], message: int | None, item: str | None) -> str:
    if message is not None:
        return names[message]
    if item:
        return item.partition("[")[0]
    return "template"


def spelled(ids: Sequence[int], spellings: Mapping[int, str]) -> list[bytes]:
    """Each token's bytes."""
    bytes_by_id = {token_id: bytes.fromhex(spelling) for token_id, spelling in spellings.items()}
    return [bytes_by_id[token_id] for token_id in ids]


def texts_by_id(tokens: Tokens) -> dict[int, str]:
    """The text of each id that occurs."""
    return {
        token_id: bytes.fromhex(spelling).decode(errors="backslashreplace")
        for token_id, spelling in tokens.spellings.items()
    }


def tokenize(
    source: Prompt | str | GivenIds,
    tokenizer: object,
    *,
    add_special_tokens: bool | None = None,
    sanitize_control_tokens: bool = False,
    as_ids: bool = False,
    template: TemplateLike | None = None,
    trust_remote_code: bool = False,
) -> Tokens:
    """The tokens of a prompt, of plain text, or of ids that you already have.

    >>> import workbench as wb
    >>> model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    >>> wb.tokenize("High tide", model).pieces
    ['High', ' tide']
    >>> chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ahoy"}]
    >>> prompt = wb.render({"messages": chat, "add_generation_prompt": False}, model)
    >>> tokens = wb.tokenize(prompt, model)
    >>> tokens.counts
    {'template': 21, 'messages[0]': 6, 'messages[1]': 8}
    >>> [piece for piece, trained in zip(tokens.pieces, tokens.assistant_mask) if trained]
    ['Ah', 'oy', '<|im_end|>']

    `tokenizer` is a Hub id, a folder, or a transformers or tiktoken object. A prompt's ids equal
    `apply_chat_template`'s, so a control token that is typed in a message stays a control token
    unless `sanitize_control_tokens` is set.

    With `as_ids`, a text is read as the ids that it prints. `labels` give the mask, and labels
    alone give the tokens that are not -100:

    >>> wb.tokenize("{'input_ids': tensor([[12192, 17662]])}", model, as_ids=True).text
    'High tide'
    >>> wb.tokenize([-100, 17662], model).pieces
    [' tide']

    The roles of ids are recovered by the markers of `template`, or else of the model's own. Labels
    are then checked against them:

    >>> labelled = wb.tokenize({"input_ids": tokens.ids, "labels": tokens.ids}, model)
    >>> labelled.findings[0].message[:52]
    "User turns are trained: 1 token ('Hi' in the user tu"
    """
    vocabulary = as_vocabulary(tokenizer, trust_remote_code=trust_remote_code)
    if isinstance(source, Prompt):
        ids, offsets = encode_prompt(
            source,
            vocabulary,
            add_special_tokens=add_special_tokens,
            sanitize_control_tokens=sanitize_control_tokens,
        )
        return Tokenization(source.text, ids, offsets, vocabulary, source).record()
    if isinstance(source, str) and as_ids:
        source = read_pasted(source, "The ids")
    if isinstance(source, str):
        ids, offsets = vocabulary.encode(source, add_special_tokens=bool(add_special_tokens))
        return Tokenization(source, ids, offsets, vocabulary).record()
    return _tokens_of_ids(
        source, vocabulary, partial(_template_of, tokenizer, vocabulary, template)
    )


def encode_prompt(
    prompt: Prompt,
    vocabulary: Vocabulary,
    *,
    add_special_tokens: bool | None = None,
    sanitize_control_tokens: bool = False,
) -> tuple[list[int], Offsets]:
    """A prompt's ids and offsets. Unless told, it adds special tokens if the request asks to."""
    if add_special_tokens is None:
        add_special_tokens = prompt.add_special_tokens
    own_ids = prompt._own_ids
    # The same ids spell another text in any other vocabulary than the one whose code made them.
    if own_ids and not add_special_tokens and vocabulary.text_of(own_ids) == prompt.text:
        ids = list(own_ids)
        offsets = vocabulary.align(ids, prompt.text)
    else:
        ids, offsets = vocabulary.encode(prompt.text, add_special_tokens=add_special_tokens)
    if sanitize_control_tokens:
        return _sanitized(prompt, ids, offsets, vocabulary)
    return ids, offsets


def _sanitized(
    prompt: Prompt, ids: list[int], offsets: Offsets, vocabulary: Vocabulary
) -> tuple[list[int], Offsets]:
    """The ids and offsets, with each control token from the request spelled out as plain text."""
    typed = set(checks.typed_control_tokens(prompt, ids, offsets, vocabulary))
    if not typed:
        return ids, offsets
    plain_ids: list[int] = []
    for position, token_id in enumerate(ids):
        if position in typed:
            start, end = offsets[position]
            plain_ids += vocabulary.encode_inside(prompt.text[start:end], as_plain_text=True)
        else:
            plain_ids.append(token_id)
    return plain_ids, vocabulary.align(plain_ids, prompt.text)


def _template_of(
    model: object, vocabulary: Vocabulary, given: TemplateLike | None
) -> Template | None:
    """The template whose turns are looked for in ids. A tokenizer need not have one."""
    if given is not None:
        return template_for(model, vocabulary, given)
    if isinstance(model, Vocabulary):  # Asking it would import transformers.
        return None
    try:
        return template_for(model, vocabulary)
    except WorkbenchError:
        return None


def _tokens_of_ids(
    given: GivenIds, vocabulary: Vocabulary, find_template: Callable[[], Template | None]
) -> Tokens:
    """The tokens of ids. Their `labels` or their mask, if they come with any, give the mask."""
    source: object = given
    labels: Sequence[object] = ()
    if isinstance(given, Mapping):
        keys = [key for key in (*ID_KEYS, "labels") if key in given]
        if keys:
            source = given[keys[0]]
        with suppress(RequestError):  # A classifier's label is one number.
            labels = _labels_in(given, _one_sequence(source))
    values = _one_sequence(source)
    if IGNORED_LABEL in values:
        return _tokens_of_labels(values, vocabulary)

    ids = vocabulary.check_ids(values)
    encoded_again, _ = vocabulary.encode(vocabulary.decode(ids))
    found = [*checks.second_bos(ids, vocabulary), *checks.drift(ids, encoded_again, vocabulary)]
    tokens = _tokens_spelling(ids, vocabulary, found)
    has_markers = not vocabulary.added.keys().isdisjoint(ids)
    template = find_template() if has_markers else None
    if template is not None:
        tokens = _with_roles(tokens, vocabulary, template)
    if not labels or len(labels) != len(ids):  # An encoder's ids have labels of another text.
        return tokens
    findings = tokens.findings
    if tokens.expected_mask:
        findings = worst_first([*findings, *tokens.compare_mask({"labels": labels})])
    mask = [int(label != IGNORED_LABEL) for label in labels]
    return replace(tokens, assistant_mask=mask, mask_method="labels", findings=findings)


def _labels_in(given: Mapping[str, object], ids: Sequence[object]) -> Sequence[object]:
    """The labels beside some ids, or those that a mask beside them makes."""
    key = next((key for key in MASK_KEYS if key in given), None)
    if key is None:
        return ()
    values = _one_sequence(given[key])
    if key == "labels" or len(values) != len(ids):
        return values
    return [token_id if bit else IGNORED_LABEL for token_id, bit in zip(ids, values, strict=True)]


def _with_roles(tokens: Tokens, vocabulary: Vocabulary, template: Template) -> Tokens:
    """The tokens of ids with their roles, or as they are if the template finds no turn in them."""
    try:
        chat = recover(tokens.text, template)
    except RenderError:
        return tokens
    if not chat.turns:
        return tokens
    read = Tokenization(tokens.text, tokens.ids, tokens.offsets, vocabulary, chat.prompt).record()
    return replace(read, findings=tokens.findings, expected_mask=read.assistant_mask)


def _tokens_of_labels(labels: Sequence[object], vocabulary: Vocabulary) -> Tokens:
    """The trained tokens. With gaps between them, their text need not encode to them again."""
    # With a stand-in for each ignored label, an error names the position that the user sees.
    checked = vocabulary.check_ids([0 if label == IGNORED_LABEL else label for label in labels])
    pairs = zip(checked, labels, strict=True)
    ids = [token_id for token_id, label in pairs if label != IGNORED_LABEL]
    message = (
        f"-100 hides the token of {len(labels) - len(ids):,} of {count(len(labels), 'label')}, "
        f"which leaves {count(len(ids), 'trained token')} to show. "
        "To see all in their places, give a dict of input_ids and labels."
    )
    note = Finding("ignored-labels", "info", message, "tokens")
    tokens = _tokens_spelling(ids, vocabulary, [note])
    return replace(tokens, assistant_mask=[1] * len(ids), mask_method="labels")


def _tokens_spelling(ids: list[int], vocabulary: Vocabulary, found: list[Finding]) -> Tokens:
    text = vocabulary.text_of(ids)
    return Tokenization(text, ids, vocabulary.align(ids, text), vocabulary, found=found).record()


def _one_sequence(given: object) -> Sequence[object]:
    """The one sequence in a list, a tensor or a batch of one. Its items are not checked."""
    ids = given
    if hasattr(ids, "tolist"):
        ids = ids.tolist()
    if isinstance(ids, Iterator):
        ids = list(ids)
    if not isinstance(ids, Sequence) or (ids and isinstance(ids[0], Mapping)):
        raise RequestError(
            f"tokenize takes a prompt, text or ids, not a {type(given).__name__} like this. "
            "For a request, pass wb.render(request, template)."
        )
    if ids and isinstance(ids[0], list | tuple):
        if len(ids) > 1:
            raise RequestError(f"These ids are a batch of {len(ids)} sequences. Give one of them.")
        return ids[0]
    return ids


class Tokenization:
    """The maker of a `Tokens` record. It computes each field when that is first read.

    `found` holds findings that were made beforehand. `is_expanded` says that the model's
    processor has put each media item's own tokens in.
    """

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
        self.text = text
        # Copies, because fields are computed later, and the caller may go on to extend its lists.
        self.ids = list(ids)
        self.offsets = list(offsets)
        self.tokenizer = vocabulary.name
        self.mask_method = prompt.mask_method if prompt else None
        self._found = tuple(found)
        self._vocabulary = vocabulary
        self._prompt = prompt if text else None
        self._is_expanded = is_expanded

    def record(self) -> Tokens:
        known = {"ids": self.ids, "offsets": self.offsets, "expected_mask": []}
        return Tokens.deferred(known, self.__getattribute__)

    @property
    def context_length(self) -> int | None:
        return self._vocabulary.context_length

    @cached_property
    def assistant_mask(self) -> list[int]:
        """1 for each token that has any of the assistant's characters, as in transformers."""
        mask = [0] * len(self.ids)
        if self._prompt is None:
            return mask
        # A token that the tokenizer appends has the offsets (0, 0), which would upset the search.
        placed = len(self.ids)
        while placed and self.offsets[placed - 1][1] == 0:
            placed -= 1
        is_inferred = self.mask_method == "inferred"
        for start, end in self._prompt.assistant_spans:
            first = bisect_right(self.offsets, start, 0, placed, key=_END)
            after = bisect_left(self.offsets, end, first, placed, key=_START)
            # Where a template ends no turn, as GLM's, the next role's marker is the stop token.
            if is_inferred and first < after < placed and self._ends_turn(self._prompt, after):
                after += 1
            mask[first:after] = [1] * (after - first)
        return mask

    def _ends_turn(self, prompt: Prompt, position: int) -> bool:
        """Whether a token is a stop token that the template wrote, and follows no other."""
        eos_ids = self._vocabulary.eos_ids
        if self.ids[position] not in eos_ids or self.ids[position - 1] in eos_ids:
            return False
        return prompt.span_at(self.offsets[position][0]).path is None

    @property
    def findings(self) -> list[Finding]:
        found = [*self._found, *checks.context_overflow(len(self.ids), self.context_length)]
        found += self._vocabulary.caveats
        if self._prompt is not None:
            prompt_checks = checks.PromptChecks(
                self._prompt, self.ids, self.offsets, self.assistant_mask, self._vocabulary
            )
            found += prompt_checks.all()
            if not self._is_expanded:
                found += prompt_checks.uncounted_media()
        return worst_first(found)

    @cached_property
    def spellings(self) -> dict[int, str]:
        distinct_ids = dict.fromkeys(self.ids)
        return {token_id: self._vocabulary.token_bytes(token_id).hex() for token_id in distinct_ids}

    @property
    def special_ids(self) -> list[int]:
        return sorted(self._vocabulary.special.intersection(self.ids))

    @property
    def partial(self) -> list[int]:
        bytes_of = self._vocabulary.token_bytes
        broken = {token_id for token_id in set(self.ids) if not is_whole(bytes_of(token_id))}
        return [position for position, token_id in enumerate(self.ids) if token_id in broken]

    @cached_property
    def _origins(self) -> TokenOrigins:
        spans = self._prompt.spans if self._prompt else []
        return TokenOrigins(spans, self.ids, self.offsets, self._vocabulary)

    @property
    def spans(self) -> list[int | None]:
        return self._origins.span_indices

    @property
    def straddling(self) -> list[int]:
        return self._origins.straddling

    @property
    def lines(self) -> list[int | None]:
        return [span.line if span else None for span in self._origins.owners]

    @property
    def paths(self) -> list[str | None]:
        return [span.path if span else None for span in self._origins.owners]

    @property
    def items(self) -> list[str | None]:
        return [span.item if span else None for span in self._origins.owners]

    @property
    def messages(self) -> list[int | None]:
        return [span.message if span else None for span in self._origins.owners]

    @property
    def roles(self) -> list[str | None]:
        if self._prompt is None:
            return [None] * len(self.ids)
        role_of: dict[int | None, str] = dict(enumerate(self._prompt.roles))
        return [role_of.get(message) for message in self.messages]
