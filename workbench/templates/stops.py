"""Whether a model stops where its template ends a turn."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from workbench.core.finding import Finding, Severity
from workbench.core.text import listing, quote
from workbench.core.values import Json
from workbench.protocol.request import ChatRequest
from workbench.templates.capabilities import probe
from workbench.templates.engine.cache import program_cache
from workbench.templates.engine.program import Program, Rendering
from workbench.templates.engine.source_map import span_at
from workbench.templates.masks import MARKER, frame_of
from workbench.templates.prober import SHORT_ID, TOOL, Prober
from workbench.templates.stop_settings import StopSettings
from workbench.templates.template import Template

_ANSWER = "an answer"
_CALL = "a tool call"
_REACH_CHARS = 4000
# llama.cpp stops at these by their text, whatever a file lists, and so many files leave them out.
_KNOWN_BY_TEXT = frozenset(
    [
        *("<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<|return|>", "<|call|>"),
        *("<end_of_turn>", "<turn|>", "<|tool_response>", "<eos>", "<end_of_utterance>"),
        *("<|endoftext|>", "<|end_of_text|>", "<｜end▁of▁sentence｜>"),
    ]
)


class _Ending(NamedTuple):
    """What follows an assistant's words: in a final turn, and up to the next message's words."""

    final: str
    between: str
    line: int


class _TurnEnd(NamedTuple):
    """The marker that ends a kind of turn. A stop anywhere in `ending` would serve as well."""

    kind: str
    terminator: str
    ending: str
    line: int


@dataclass(frozen=True)
class StopCheck:
    """A template's turn ends, beside its model's stop settings."""

    turn_ends: tuple[_TurnEnd, ...]
    settings: StopSettings
    is_own_template: bool

    def findings(self, *, where_rescued: Severity) -> Iterator[Finding]:
        """The terminators that are no stop tokens.

        `where_rescued` is the severity for one at which the workbench stops, and transformers not.
        """
        settings = self.settings
        for end in self.turn_ends:
            if end.terminator not in settings.marker_ids:
                continue  # Without its id, the files don't show that it is none.
            ids = {settings.marker_ids[text] for text in _markers(end.ending, settings.marker_ids)}
            has_stop_string = any(stop in end.ending for stop in settings.strings)
            if has_stop_string or ids.intersection(settings.listed_ids):
                continue
            if ids & settings.further_ids:
                yield self._finding(end, where_rescued, self._rescue(end))
            elif settings.gguf_ids is not None and end.terminator in _KNOWN_BY_TEXT:
                effect = "llama.cpp knows it by its text, but the workbench and transformers run on"
                yield self._finding(end, "info", effect)
            else:
                yield self._finding(end, "warning", "So the model runs on into the next turn")

    def overruns(self, output: str) -> Iterator[Finding]:
        """The terminators that an output went past, into more than the rest of the turn's end."""
        for end in self.turn_ends:
            after = output.partition(end.terminator)[2].strip()
            rest_of_ending = end.ending.partition(end.terminator)[2].strip()
            if after and not rest_of_ending.startswith(after):
                effect = f"The model wrote it, and ran on with {quote(after, 40)}"
                yield self._finding(end, "warning", effect)

    def _rescue(self, end: _TurnEnd) -> str:
        others = "The workbench stops at it only as the model's files list it"
        if self.settings.tokenizer_eos and self.settings.tokenizer_eos in end.ending:
            others = "The workbench and vLLM also stop at the tokenizer's EOS, which it has"
        return f"{others}, but transformers' generate runs on into the next turn"

    def _finding(self, end: _TurnEnd, severity: Severity, effect: str) -> Finding:
        settings = self.settings
        token_id = settings.marker_ids.get(end.terminator)
        if token_id is None:
            cause = f"{end.terminator}, which is no single token, and so can be no stop token"
            fix = f'Send "stop": ["{end.terminator}"], or use the model\'s own template'
        else:
            cause = f"{end.terminator} (id {token_id}), which is no stop token: {self._listed()}"
            fix = self._fix(token_id)
        return Finding(
            "missing-stop-token",
            severity,
            f"The template ends {end.kind} with {cause}. {effect}. {fix}.",
            line=end.line,
            blame="model" if self.is_own_template else None,
            subject=end.terminator,
        )

    def _listed(self) -> str:
        texts = {token_id: text for text, token_id in self.settings.marker_ids.items()}
        names = [texts.get(token_id, f"id {token_id}") for token_id in self.settings.listed_ids]
        if not names:
            return "the model lists none"
        return f"the model lists only {listing(names)}"

    def _fix(self, token_id: int) -> str:
        """The setting that mends this end. A list takes all the ends, so that one edit does."""
        settings = self.settings
        known = [settings.marker_ids.get(end.terminator) for end in self.turn_ends]
        missing = [other for other in known if other not in (None, *settings.listed_ids)]
        if settings.gguf_ids is None:
            ids = list(dict.fromkeys([*settings.listed_ids, *missing]))
            return f"Set {settings.key} to {ids} in {settings.place}"
        eos_key, *other_keys = settings.gguf_ids
        key = eos_key
        if token_id != known[0] or settings.gguf_ids[eos_key] in known:  # Another turn needs it.
            key = next((key for key in other_keys if settings.gguf_ids[key] is None), key)
        return f"Set {key} to {token_id} in {settings.place}"


def stop_check(template: Template, request: ChatRequest | None = None) -> StopCheck | None:
    """The check of the turns that a request can lead to, or with no request of all of them.

    It is None for a template with no model, and for a request that is not meant to stop.
    """
    if template.stops is None or (request is not None and request.ignore_eos):
        return None
    settings = template.stops.settings()
    if settings is None:
        return None
    has_tools = request is None or bool(request.tools)
    may_call = request is None or (has_tools and request.tool_choice != "none")
    tokens = tuple(sorted(template.special_tokens.items()))
    program = template.program(tools=has_tools and request is not None)
    answer = _ending(program, tokens, _ANSWER)
    endings = {_ANSWER: answer}
    if may_call:
        endings[_CALL] = _ending(template.program(tools=True), tokens, _CALL)
    # Some templates end no answer, and leave it to the next role's marker.
    is_closed = answer is None or bool(_markers(answer.final, settings.marker_ids))
    turn_ends: dict[str, _TurnEnd] = {}
    for kind, ending in endings.items():
        if ending is None:
            continue
        end = _turn_end(kind, ending, settings.marker_ids, is_closed=is_closed)
        if end is None or end.terminator in _inside_a_turn(program):
            continue  # A stop there would cut an answer off after its reasoning.
        if not (request and _is_stopped_by(request, end, settings)):
            turn_ends.setdefault(end.terminator, end)
    return StopCheck(tuple(turn_ends.values()), settings, not template.is_replacement)


def answer_ends(template: Template) -> list[str]:
    """The markers that a template writes after an answer, as far as its text alone shows them."""
    program = template.program(tools=False)
    ending = _ending(program, tuple(sorted(template.special_tokens.items())), _ANSWER)
    if ending is None:
        return []
    markers = MARKER.findall(ending.final) or MARKER.findall(ending.between)[:1]
    return [marker for marker in markers if marker not in _inside_a_turn(program)]


def _is_stopped_by(request: ChatRequest, end: _TurnEnd, settings: StopSettings) -> bool:
    ids = {settings.marker_ids[text] for text in _markers(end.ending, settings.marker_ids)}
    if ids.intersection(request.stop_token_ids or ()):
        return True
    return any(stop in end.ending for stop in request.stop_strings)


def _turn_end(
    kind: str, ending: _Ending, marker_ids: Mapping[str, int], *, is_closed: bool
) -> _TurnEnd | None:
    closing = _markers(ending.final, marker_ids)
    following = _markers(ending.between, marker_ids)
    if not is_closed:
        candidates = [text for text in following if text not in closing]
        # A marker that is no token can end only an answer. In a call it may be any part.
        if kind == _ANSWER:
            candidates += MARKER.findall(ending.final + ending.between)
        if not candidates:
            return None
        return _TurnEnd(kind, candidates[0], ending.between, ending.line)
    if not closing:
        return None
    # An EOS that closes only the whole text, as Phi-3's does, is not what ends a turn.
    terminator = ([text for text in closing if text in following] or closing)[-1]
    if terminator not in following:  # History ends otherwise, as Harmony's does.
        return _TurnEnd(kind, terminator, ending.final, ending.line)
    stop_places = ending.final + ending.between.partition(terminator)[2]
    return _TurnEnd(kind, terminator, stop_places, ending.line)


def _markers(text: str, marker_ids: Mapping[str, int]) -> list[str]:
    """The tokens that a text holds, in order. One that is part of a longer one does not count."""
    found = [marker for marker in marker_ids if marker in text and marker.strip()]
    positions = {}
    for marker in sorted(found, key=len, reverse=True):
        if marker in text:
            positions[marker] = text.index(marker)
            text = text.replace(marker, "\0" * len(marker))
    return sorted(positions, key=positions.__getitem__)


@program_cache
def _ending(program: Program, tokens: tuple[tuple[str, str], ...], kind: str) -> _Ending | None:
    """What a template writes after a kind of turn, or None if it writes no such turn."""
    prober = Prober(program)
    user = prober.message("user")
    turn = prober.message("assistant")
    reply = user
    tools: list[Json] | None = None
    if kind == _CALL:
        if not probe(program).tool_calls:
            return None
        turn = prober.call_message(prober.argument_form, SHORT_ID)
        reply = prober.result_message()
        tools = [TOOL]
    alone = prober.render([user, turn], tools, variables=dict(tokens))
    continued = prober.render([user, turn, reply], tools, variables=dict(tokens))
    final, final_line = _after_words(alone)
    between, line = _after_words(continued)
    if not final_line and not line:
        return None
    generation_prompt = frame_of(program).generation_prompt.strip()
    final = final.rstrip().removesuffix(generation_prompt)  # Some templates always write it.
    return _Ending(final, between, final_line if final else line)


@program_cache
def _inside_a_turn(program: Program) -> str:
    """What a template writes between an assistant's reasoning and its answer."""
    prober = Prober(program)
    turn = prober.message("assistant", reasoning_content="Hmm.")
    rendering = prober.render([prober.message("user"), turn])
    if rendering is None:
        return ""
    spans = [span for span in rendering.spans if span.path and span.message == 1]
    reasoning_end = max((span.end for span in spans if "reasoning" in str(span.path)), default=0)
    answer_start = max((span.start for span in spans if ".content" in str(span.path)), default=0)
    return rendering.text[reasoning_end:answer_start] if reasoning_end else ""


def _after_words(rendering: Rendering | None) -> tuple[str, int]:
    """The text from the second message's words up to the next words, and its template line."""
    if rendering is None:
        return "", 0
    start = end = 0
    for span in rendering.spans:
        if span.path is None or span.path.endswith(".role"):
            continue
        if span.message == 1:
            start = span.end
            end = 0
        elif start and not end:
            end = span.start
    if not start:
        return "", 0
    text = rendering.text[start : end or None][:_REACH_CHARS]
    first_marker = MARKER.search(text)
    offset = start + (first_marker.start() if first_marker else 0)
    return text, span_at(rendering.spans, offset).line
