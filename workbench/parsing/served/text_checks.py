"""What is wrong with the content and the reasoning that a server sent."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from workbench.core.codes import Blame
from workbench.core.finding import Severity
from workbench.core.text import common_prefix, listing, quote
from workbench.parsing.formats.from_output import parse_text
from workbench.parsing.served import left_calls
from workbench.parsing.served.advice import reasoning_parser_flags, tool_parser_flags
from workbench.parsing.served.markers import FieldMarkers, SeenMarker, judge_markers, marker_stub
from workbench.parsing.served.prose import is_in_code
from workbench.parsing.served.received import Received
from workbench.parsing.served.reencoding import read_as_utf8
from workbench.parsing.served.symptom import ASK_FOR_RAW, Symptom

# The plain words of a header, which run together once the special tokens between them are gone.
_BARE_HEADER = re.compile(
    r"""(?<![\s`'"])assistant(?:final|analysis|commentary)
    | (?<![`'"])assistant(?:final|analysis|commentary)(?=[^\s`'",.]|[ ](?:to=|json))
    | \A\s*analysis(?=[A-Z][a-z]*+(?![A-Z_(\[]|\.\w|[ ]?[:+]?=|[ ]is\b))  # Not a variable's name.
    | \A\s*final(?=(?:The|This|Here|I|It|Sure|Hello|Yes|No)\b)
    | \A\s*(?:commentary[ ]to=|thought\n(?=[A-Z*]|\Z))
    | (?<=[.!?])assistant\n
    | \Aassistant\n\n
    | (?<!:\n)(?<!:\n\n)^user\n[^\n]+\nassistant\n""",
    re.VERBOSE | re.MULTILINE,
)
_NAMES_THOUGHT = re.compile(r"(?i)think|thought|analysis|reason")
# How byte-level and SentencePiece vocabularies spell a space, a newline and a byte.
_VOCABULARY_SPELLING = re.compile(r"(?:[^\sĠ▁]+[Ġ▁]\w){3}|[.:!?]ĊĊ|(?:<0x[89A-F][0-9A-F]>){2}")
_CALL_PUNCTUATION = '{}[]",<> \n'
_OF_A_CALL = re.compile(r"(?i)call|tool|function|param|arg|invoke|action|python")
_REPLACEMENT = "\ufffd"
_ABOUT_ENCODINGS = re.compile(r"(?i)replacement char|\bencoding\b|\bUTF-?8\b|\bmojibake\b")
_LEAST_REPEATED_CHARS = 20
_LEAST_STUB_CHARS = 4


def check_texts(answer: Received) -> Iterator[Symptom]:
    """The symptoms in content, and then those in reasoning."""
    for field, text in (("content", answer.content), ("reasoning", answer.reasoning)):
        if text:
            with_format = replace(answer, context=answer.context.seen_in(text))
            yield from _check_markup(field, text, with_format)
            yield from check_characters(field, text, answer)
    thought = answer.reasoning.strip()
    if len(thought) >= _LEAST_REPEATED_CHARS and answer.content.lstrip().startswith(thought):
        seen = "The reasoning arrived twice: in its own field, and again as content."
        causes = "The server's reasoning parser is on, and leaked. Report it to its makers."
        yield Symptom("misplaced-text", "warning", seen, causes, "content", "twice", "server", 0)


def check_characters(field: str, text: str, answer: Received) -> Iterator[Symptom]:
    """The symptom of a text that was not decoded whole."""
    offset = text.find(_REPLACEMENT)
    if offset >= 0 and not _is_quoted_back(text, offset, answer):
        seen = f"{field} holds U+FFFD, at {quote(text[max(offset - 20, 0) : offset + 10])}."
        subject = f"U+FFFD in {field}"
        if answer.is_cut and not text[offset:].strip(_REPLACEMENT):
            causes = f"{answer.limit.title} split a character between two tokens. "
            causes += answer.limit.advice
            yield Symptom("garbled-text", "info", seen, causes, field, subject, None, offset, True)
            return
        causes = (
            "A character was split between tokens, and its bytes were decoded apart. If the text "
            "is whole without streaming, the server did it; if not, the model wrote broken bytes."
        )
        yield Symptom("garbled-text", "warning", seen, causes, field, subject, None, offset)
        return
    if (meant := read_as_utf8(text)) and not _speaks_of_encodings(text, answer):
        start = common_prefix(text, meant)
        seen = (
            f"{field} is UTF-8 that was read as Latin-1: {quote(text[start:], 30)} should be "
            f"{quote(meant[start:], 30)}."
        )
        causes = (
            "A gateway or the client decoded it so, unless the model wrote that. Call the server "
            "directly with curl to tell which."
        )
        yield Symptom(
            "garbled-text", "warning", seen, causes, field, f"Latin-1 {field}", None, start
        )
        return
    spelling = None
    if any(sign in text for sign in ("Ġ", "Ċ", "▁", "<0x")):
        spelling = _VOCABULARY_SPELLING.search(re.sub("<｜[^>]*>", _blank, text[:2000]))
    is_example = "`" in text or " Ġ " in text or " ▁ " in text
    if spelling is not None and not is_example:
        seen = f"{field} holds tokens as the vocabulary spells them: {quote(spelling[0])}."
        causes = "The server's tokenizer has no decoder, or the wrong one. Check its files."
        subject = f"undecoded {field}"
        start = spelling.start()
        yield Symptom("garbled-text", "warning", seen, causes, field, subject, None, start, True)


def spellings(markers: list[SeenMarker]) -> str:
    """The markers' texts, each once, as a phrase."""
    return listing(list(dict.fromkeys(marker.text for marker in markers)))


def _check_markup(field: str, text: str, answer: Received) -> Iterator[Symptom]:
    context = answer.context
    markers = judge_markers(text, context, has_calls=bool(answer.message.tool_calls))
    leaked = markers.leaked
    stripped = None if leaked else _stripped_tokens(field, text)
    if stripped is not None:
        yield stripped
        return

    call = left_calls.find_left_call(text, markers, context)
    symptom = None
    if call is not None and field == "content":
        symptom = left_calls.call_in_content(call, answer)
    elif call is not None:
        symptom = left_calls.call_in_reasoning(call, answer)
        if symptom is None and (answer.is_cut or left_calls.is_draft(call, answer)):
            leaked = [marker for marker in leaked if marker not in call.markers]
    elif field == "content" and (part := left_calls.part_of_call_in_content(answer)):
        yield part
    if call is not None and symptom is not None:
        yield symptom
        leaked = [marker for marker in leaked if not _belongs_to(call, marker)]

    turn_tokens = [marker for marker in leaked if marker.role == "turn"]
    others = [marker for marker in leaked if marker.role != "turn"]
    if others:
        yield _leak(field, text, leaked, answer)
    elif turn_tokens:
        yield _leaked_turn_token(field, text, turn_tokens, answer)
    elif symptom is None:
        remains = _remains_of_call(field, text, answer) or _part_of_marker(field, text, answer)
        yield from remains or _note(field, markers, answer)


def _remains_of_call(field: str, text: str, answer: Received) -> list[Symptom]:
    """The symptom of content beside a call that ends in a part of a marker, or is only brackets."""
    if field != "content" or not answer.message.tool_calls:
        return []
    is_only_brackets = bool(text.strip()) and not text.strip(_CALL_PUNCTUATION)
    remains = text.strip() if is_only_brackets else marker_stub(text, answer.context)
    if not remains:
        return []
    seen = f"content ends in {quote(remains)}, which seems to be a part of a call's markup."
    causes = (
        "The server's parser is on, since a call arrived, and it leaked. Try the request without "
        "streaming, and report it to the server's makers."
    )
    offset = text.rindex(remains)
    return [Symptom("marker-leak", "warning", seen, causes, field, remains, "server", offset)]


def _part_of_marker(field: str, text: str, answer: Received) -> list[Symptom]:
    """The symptom of content that ends in the first part of a special token."""
    stub = marker_stub(text, answer.context)
    if field != "content" or len(stub) < _LEAST_STUB_CHARS or stub[1] not in "|｜":
        return []
    if answer.choice.finish_reason != "stop" or answer.is_cut:
        return []
    seen = f"content ends in {quote(stub)}, the start of a special token."
    causes = (
        "The model spelled it in ordinary tokens, as under another model's template, and the "
        "server sent a part of it before it matched a stop string. Check the server's template."
    )
    offset = text.rindex(stub)
    return [Symptom("marker-leak", "warning", seen, causes, field, stub, None, offset, True)]


def _belongs_to(call: left_calls.LeftCall, marker: SeenMarker) -> bool:
    if marker.role in ("think_open", "think_close"):
        return False
    return marker in call.markers or call.start <= marker.start < call.end


def _leak(field: str, text: str, markers: list[SeenMarker], answer: Received) -> Symptom:
    """The symptom of markers that enclose no call."""
    seen = f"{spellings(markers)} reached the client as {field}."
    if (
        field == "content"
        and not answer.reasoning.strip()
        and _holds_reasoning(text, markers, answer)
    ):
        causes = _why_reasoning_is_text(markers, answer)
    elif answer.parsed_parts:
        causes = (
            f"The server's parser is on, since {answer.parsed_parts} arrived, and it leaked: it "
            "has a bug, is for a related format, or met a marker that the model repeated. Try the "
            "request without streaming, and report it to the server's makers."
        )
        if not answer.message.tool_calls and not any(map(_is_about_thought, markers)):
            causes += " If the model wrote a call here, that call is lost."
    elif not any(
        marker.role == "call_open" or _OF_A_CALL.search(marker.text) for marker in markers
    ):
        causes = (
            "No parser took it for markup. Either the model's reasoning or tool parser is off or "
            "is the wrong one, or it is a special token that the server decodes, as it does when "
            "a parser or the request turns skip_special_tokens off."
        )
    else:
        causes = (
            "No whole call is in the text. Either the server's parser took a call and lost it, or "
            "the model wrote a stray marker, or the parser is off or is the wrong one "
            f"({tool_parser_flags(answer.context.format)}). {ASK_FOR_RAW}"
        )
    severity: Severity = "error" if field == "content" else "warning"
    subject = f"{spellings(markers)} in {field}"
    return Symptom(
        "marker-leak", severity, seen, causes, field, subject, "server", markers[0].start
    )


def _is_about_thought(marker: SeenMarker) -> bool:
    return marker.role in ("think_open", "think_close")


def _holds_reasoning(text: str, markers: list[SeenMarker], answer: Received) -> bool:
    """Whether the markers set reasoning apart."""
    spec = answer.context.format or answer.context.detected
    if spec is not None and parse_text(text, spec, None).message.reasoning:
        return True
    first = markers[0]
    return any(map(_is_about_thought, markers)) or bool(_NAMES_THOUGHT.match(text, first.end))


def _why_reasoning_is_text(markers: list[SeenMarker], answer: Received) -> str:
    flags = reasoning_parser_flags(answer.context.format or answer.context.detected)
    roles = {marker.role for marker in markers}
    if answer.context.thinking is False:
        return (
            "Thinking is off, so the server expects no think markers, yet the model wrote them. "
            "Check that the template honours the switch, or turn thinking on."
        )
    if "think_close" in roles and "think_open" not in roles:
        causes = (
            "Nothing opens the block, so the prompt did. The server's reasoning parser is off, or "
            f"is one that waits for the opening marker: {flags}."
        )
        if markers[0].text == "</think>":
            causes += " vLLM's deepseek_r1 and SGLang's deepseek-r1 do not wait for it."
    elif answer.is_cut and "think_close" not in roles:
        causes = (
            f"{answer.limit.title} was reached before the block was closed, and some parsers send "
            f"such a block as content. {answer.limit.advice} If the markers still come, the "
            f"reasoning parser is off, or is the wrong one: {flags}."
        )
    else:
        causes = f"The server's reasoning parser is off, or is the wrong one: {flags}."
    if answer.message.tool_calls:
        return f"A call arrived, so the tool parser is on, and only this leaked. {causes}"
    return causes


def _leaked_turn_token(
    field: str, text: str, markers: list[SeenMarker], answer: Received
) -> Symptom:
    first = markers[0]
    seen = f"The special token {first.text} leaked into {field}."
    blame: Blame = "server"
    severity: Severity = "error" if field == "content" else "warning"
    if text[first.end :].strip() and text[: first.start].strip():
        causes = (
            "The model went on after it, so it is not among the server's stop tokens, or is "
            "spelled in ordinary tokens because the template is another model's. Check the "
            "template, and add its id to eos_token_id or to the request's stop_token_ids."
        )
    elif (keeper := _setting_that_keeps_tokens(answer)) is not None:
        causes = f"The request asks for that, with {keeper}."
        blame = "client"
        severity = "warning"
    else:
        causes = (
            "Servers drop such a token before any parser runs. This one decodes with special "
            "tokens kept, or its tokenizer does not mark it as special, or the model spelled it "
            "in ordinary tokens because the template is another model's. Check the template and "
            "the model's stop tokens; until then, give it as a stop string."
        )
    subject = f"{spellings(markers)} in {field}"
    return Symptom("marker-leak", severity, seen, causes, field, subject, blame, first.start, True)


def _setting_that_keeps_tokens(answer: Received) -> str | None:
    if answer.context.setting("skip_special_tokens") is False:
        return "skip_special_tokens set to false"
    for name in ("include_stop_str_in_output", "no_stop_trim", "ignore_eos"):
        if answer.context.setting(name):
            return name
    return None


def _stripped_tokens(field: str, text: str) -> Symptom | None:
    header = _BARE_HEADER.search(text)
    if header is None or is_in_code(text, header.start()):
        return None
    words = quote(header[0].strip())
    seen = f"{field} holds {words}, the words of a header without the special tokens around them."
    causes = (
        "The server stripped its special tokens before any parser saw them. Turn on the model's "
        "reasoning and tool parsers, which keep them, or send skip_special_tokens as false."
    )
    blame: Blame | None = "server"
    if header[0] == "assistant\n\n":
        causes = (
            "The model began its turn itself, and the server stripped that header's tokens. So "
            "the prompt probably lacks its generation prompt. Check the server's template."
        )
        blame = None
    elif header[0].endswith("assistant\n"):
        causes = (
            "The token that ends a turn was stripped and did not stop the model, which went on to "
            "another turn. Add its id to eos_token_id or to the request's stop_token_ids."
        )
    subject = f"stripped tokens in {field}"
    start = header.start()
    return Symptom("marker-missing", "error", seen, causes, field, subject, blame, start, True)


def _note(field: str, markers: FieldMarkers, answer: Received) -> Iterator[Symptom]:
    """The note on markers that are no sign of a fault."""
    own = answer.context.format
    if markers.foreign and own is not None:
        noted = markers.foreign
        causes = f"The format {own.name} has no such marker. If it is one, check the format."
    elif markers.mentioned:
        noted = markers.mentioned
        causes = "It stands amid prose or code, where no format puts it, so it is only text."
    else:
        return
    seen = f"{field} holds {spellings(noted)}."
    subject = f"{spellings(noted)} in {field}"
    yield Symptom("marker-leak", "info", seen, causes, field, subject, None, noted[0].start, True)


def _is_quoted_back(text: str, offset: int, answer: Received) -> bool:
    """Whether U+FFFD is what the answer speaks of."""
    request = answer.context.request
    if request is not None and _REPLACEMENT in str(request.messages):
        return True
    if "FFFD" in text.upper() or text[offset - 1 : offset + 2] == f"`{_REPLACEMENT}`":
        return True
    is_in_word = text[max(offset - 1, 0) : offset].isalpha()
    return not is_in_word and _ABOUT_ENCODINGS.search(text) is not None


def _speaks_of_encodings(text: str, answer: Received) -> bool:
    """Whether garbled letters are the answer's topic, or came with the request."""
    request = answer.context.request
    asked = json.dumps(request.messages, ensure_ascii=False) if request else ""
    garbled = re.search(r"[^\x00-\x7f]+", text)
    return bool(garbled and garbled[0] in asked) or _ABOUT_ENCODINGS.search(text) is not None


def _blank(found: re.Match[str]) -> str:
    return " " * len(found[0])
