"""Why two prompts' tokens differ: a BOS, the tokenizer, or a cut. And a count that is off."""

from collections.abc import Iterator
from functools import partial

from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding
from workbench.core.text import count, differing_parts, quote
from workbench.core.values import Json
from workbench.tokens.vocabulary import Vocabulary
from workbench.tracing.causes.cuts import cut_in_count, cut_in_ids, cut_in_words, fits_context
from workbench.tracing.causes.omissions import without_history, without_system, without_tools
from workbench.tracing.causes.sides import PromptSide, bos_in_ids, rendered_side

OTHER_MODEL = "model"
"""The subject of a tokenizer whose whole vocabulary is another."""

_SHOWN_IDS = 6
_MOST_SHARED_IDS = 0.5  # Unrelated vocabularies may still agree on single characters.


def other_model(expected: PromptSide, actual: PromptSide) -> Finding | None:
    """The finding if a server's ids mean other text to the reference. No template mends that."""
    vocabulary = expected.vocabulary
    if actual.engine is None or vocabulary is None or not actual.text or not actual.ids:
        return None
    if actual.ids == expected.ids or _is_read_by(vocabulary, actual.ids, actual.text):
        return None
    named = f", under the name {quote(actual.served_name)}" if actual.served_name else ""
    message = (
        f"{actual.subject} runs another model than {expected.name}{named}. Its token ids are those "
        "of another vocabulary. Start it with that model, or give the one that it runs as the "
        "reference."
    )
    return Finding(
        "other-tokenizer", "error", message, "tokens", blame="server", subject=OTHER_MODEL
    )


def _is_read_by(vocabulary: Vocabulary, ids: list[int], text: str) -> bool:
    """Whether most of the ids spell pieces of the text. Part of a character may be any one's."""
    distinct = set(ids)
    pieces = (vocabulary.text_of([one]).strip() for one in distinct if one < vocabulary.size)
    fitting = sum(piece in text or "\ufffd" in piece for piece in pieces)
    return fitting > _MOST_SHARED_IDS * len(distinct)


def bos_causes(expected: PromptSide, actual: PromptSide) -> Iterator[Finding]:
    """The finding if the model gets another number of BOS tokens first."""
    ours = expected.bos_count
    theirs = actual.bos_count
    if ours is None or theirs is None or ours == theirs:
        return
    bos = actual.bos or expected.bos or "the BOS token"
    if theirs > max(ours, 1):
        times = "twice" if theirs == 2 else f"{theirs} times"
        message = (
            f"{actual.subject} gives the model {bos} {times} at the start. Usually the template "
            "writes one, and the tokenizer adds another. Turn one of them off."
        )
        yield Finding("double-bos", "error", message, "tokens", blame=actual.blame, subject="ids")
    elif expected.ids is None and actual.engine is not None:
        return  # A server's own template may count on its tokenizer to add the BOS.
    elif theirs > ours:
        yield _added(actual, f"adds a BOS, {bos}, at the start, where {expected.name} has none")
    else:
        message = (
            f"{actual.subject} starts the prompt with {count(theirs, 'BOS token')} ({bos}), and "
            f"{expected.name} with {ours}. Have its template write it, or its tokenizer add it."
        )
        yield Finding("bos-mismatch", "warning", message, "tokens", blame=actual.blame)


def _added(actual: PromptSide, what: str) -> Finding:
    advice = "Turn add_bos_token or add_special_tokens off, unless the model was trained with it."
    message = f"{actual.subject} {what}. {advice}"
    return Finding("bos-mismatch", "warning", message, "tokens", blame=actual.blame)


def id_causes(expected: PromptSide, actual: PromptSide) -> Iterator[Finding]:
    """The finding if their ids are not those that our tokenizer gives for their text."""
    wanted = our_ids_for(expected, actual)
    got = actual.bare_ids
    if wanted is None or got is None or wanted == got:
        return
    cuts = list(cut_in_ids(wanted, got, actual))
    if cuts:
        yield from cuts
    elif got[1:] == wanted:
        yield _added(actual, f"adds a BOS of its own at the start: {_named(got[:1], expected)}")
    elif got == wanted[1:]:
        message = f"{actual.subject} lacks the first token, {_named(wanted[:1], expected)}."
        yield Finding("bos-mismatch", "warning", message, "tokens", blame=actual.blame)
    elif got[:-1] == wanted:
        message = (
            f"{actual.subject} adds {_named(got[-1:], expected)} at the prompt's end, so the model "
            "does not go on from the text. Turn add_eos_token off."
        )
        yield Finding("other-tokenizer", "warning", message, "tokens", blame="tokenizer")
    else:
        yield _other_tokenizer(expected, actual, wanted, got)


def our_ids_for(expected: PromptSide, actual: PromptSide) -> list[int] | None:
    """Our ids for their text, without the BOS."""
    if actual.text is None or actual.bare_text == expected.bare_text:
        return expected.bare_ids
    vocabulary = expected.vocabulary
    if vocabulary is None or actual.ids is None or vocabulary is actual.vocabulary:
        return None
    spelled = vocabulary.text_of(actual.ids)
    if actual.is_decoded and spelled.replace(" ", "") == actual.text.replace(" ", ""):
        return None  # Decoding need not give back the very text that was encoded.
    # SentencePiece splits a text's start differently after a BOS.
    lead = (expected.bos or "") if actual.bos_count else ""
    ids, _ = vocabulary.encode(lead + actual.bare_text)
    return ids[bos_in_ids(ids, vocabulary.bos_id) :]


def _other_tokenizer(
    expected: PromptSide, actual: PromptSide, wanted: list[int], got: list[int]
) -> Finding:
    start, ours, theirs = differing_parts(wanted, got)
    token = start + (expected.bos_count or 0)
    message = (
        f"{actual.subject} has another tokenizer than {expected.name}: the same text gives other "
        f"ids. From token {token:,} on it has {_listed(theirs)} in place of "
        f"{_named(ours, expected)}."
    )
    if actual.engine is not None:
        message += " Check that it serves this model, and convert the model again if it was."
    is_placed = actual.bare_text == expected.bare_text and start < len(wanted)
    place = token if is_placed else None
    return Finding("other-tokenizer", "warning", message, "tokens", token=place, blame="tokenizer")


def _listed(ids: list[int]) -> str:
    more = ", …" if len(ids) > _SHOWN_IDS else ""
    return f"[{', '.join(map(str, ids[:_SHOWN_IDS]))}{more}]"


def _named(ids: list[int], expected: PromptSide) -> str:
    """The first ids, with their text if we can tell it."""
    if expected.vocabulary is None or not ids:
        return _listed(ids)
    return f"{_listed(ids)} ({quote(expected.vocabulary.text_of(ids[:_SHOWN_IDS]))})"


def count_causes(expected: PromptSide, actual: PromptSide) -> Iterator[Finding]:
    """The finding if the server's usage counts other tokens than its prompt has."""
    total = _known_length(expected, actual)
    counted = actual.counted
    if total is None:
        yield from cut_in_words(actual)
    if not counted or total is None or counted == total:
        return
    dropped = _dropped_part(expected, actual, counted, total)
    if dropped:
        yield dropped
        return
    cuts = list(cut_in_count(expected, actual, total))
    if cuts:
        yield from cuts
        return
    whose = "our rendering has" if actual.text is None else "the prompt that it shows has"
    message = (
        f"{actual.subject} counted {counted:,} prompt tokens, and {whose} {total:,}. "
        f"{_likely_causes(expected, actual, counted - total)}"
    )
    yield Finding("token-count-mismatch", "warning", message, "tokens")


def _dropped_part(
    expected: PromptSide, actual: PromptSide, counted: int, total: int
) -> Finding | None:
    """The finding if the request without one of its parts has just the tokens that were counted."""
    request = actual.request
    may_be_a_bos = actual.ids is None and counted == total + 1
    if may_be_a_bos or request.get("truncate_prompt_tokens"):
        return None
    # The count may even be higher, if the template falls back on a system message of its own.
    measure = actual.measure or partial(_length_here, expected, actual)
    parts = filter(None, (without_tools(request), without_system(request)))
    omission = next((part for part in parts if measure(part.request) == counted), None)
    if omission is None and fits_context(total, actual):  # Else it may be making room.
        omission = next(without_history(request, measure, counted), None)
    if omission is None:
        return None
    whose = "our rendering" if actual.text is None else "the prompt that it shows"
    sentences = [
        f"{actual.subject} probably changes the request: it {omission.what}.",
        f"It counted {counted:,} prompt tokens, just what that leaves, and {whose} has {total:,}.",
        "Its template could have the same effect." if actual.text is None else "",
        omission.advice,
    ]
    return Finding(
        "changed-request",
        omission.severity,
        " ".join(filter(None, sentences)),
        "tokens",
        path=omission.path,
        blame="server",
        subject=omission.name,
    )


def _length_here(expected: PromptSide, actual: PromptSide, request: Json) -> int | None:
    """How many tokens our tokenizer gives a request, under the server's template if we have it."""
    if expected.template is None or expected.vocabulary is None:
        return None
    template = expected.template
    if actual.template is not None:
        template = actual.template.with_tokens(template.special_tokens)
    try:
        side = rendered_side("", request, template, expected.vocabulary, adapt=expected.adapt)
    except WorkbenchError:
        return None
    return len(side.ids or ())


def _known_length(expected: PromptSide, actual: PromptSide) -> int | None:
    """How many tokens their prompt should have."""
    if actual.ids is not None:
        return len(actual.ids)
    wanted = our_ids_for(expected, actual)
    if wanted is None and expected.vocabulary is not None:
        wanted, _ = expected.vocabulary.encode(actual.bare_text)
    return None if wanted is None else len(wanted) + (expected.bos_count or 0)


def _likely_causes(expected: PromptSide, actual: PromptSide, surplus: int) -> str:
    if actual.ids is not None:  # These have whatever its tokenizer adds.
        return (
            "So the model gets another prompt than the one shown, or the count is wrong. A gateway "
            "may change chat requests, and not the route that shows the prompt: send the request "
            "to the engine directly."
        )
    if surplus == 1:
        second = " to the one that the template writes" if expected.bos_count else ""
        return (
            f"It may add a BOS{second}, or else change a word of the request. Only a BOS makes "
            "every request one token longer, so try another."
        )
    if actual.text is not None:
        return "It has another tokenizer, or changes the prompt after showing it."
    tool_tokens = _tokens_of_tools(expected)
    if tool_tokens and -surplus >= 0.9 * tool_tokens:
        return (
            f"The tools alone have about {tool_tokens:,}, so it may leave them out, or else it "
            "uses another template. `workbench diff` with the server as a side tells, if it can."
        )
    return (
        "It uses another template or tokenizer, or changes the request. "
        "`workbench diff` with the server as a side tells which, if the server shows its prompt."
    )


def _tokens_of_tools(expected: PromptSide) -> int:
    if expected.prompt is None or expected.vocabulary is None:
        return 0
    text = expected.prompt.text
    spans = [span for span in expected.prompt.spans if (span.item or "").startswith("tools")]
    ids, _ = expected.vocabulary.encode("".join(text[span.start : span.end] for span in spans))
    return len(ids)
