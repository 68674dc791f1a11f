"""A trace that is safe to share: `Trace.redacted`.

`keyless.py` masks what a trace has in pieces, such as tokens, steps and deltas, and replaces the
ids that would spell a secret. `redacting/walk.py` then masks every whole text.
"""

import json
import re
from dataclasses import replace

from workbench.core.text import count
from workbench.media.parts import modality_of
from workbench.redacting import walk
from workbench.redacting.masker import SecretMasker
from workbench.redacting.report import masked_kinds, with_report
from workbench.redacting.streams import DecodedEvents
from workbench.tracing.keyless import blank_stages, keys_of
from workbench.tracing.server_record import ServerRecord
from workbench.tracing.trace import Trace

_GIVEN_IDS = re.compile(r'("(?:prompt|\w*token_ids|input_ids)"\s*:\s*)(\[[\s\[]*\d[\d\s,\[\]]*+)')
_UNREAD_IDS = "The request's token ids could not be decoded and checked, so they were set to 0."


def redact_trace(trace: Trace, masker: SecretMasker) -> Trace:
    """The trace with every secret masked, and with findings that say what was."""
    second = trace.server and trace.server.second_request
    events = DecodedEvents([chunk.data for chunk in trace.chunks])
    second_answer = DecodedEvents([second.response] if second else [])
    _teach(masker, trace, [events, second_answer])
    unchecked = _unchecked_media(trace)
    has_given_ids = any(map(_GIVEN_IDS.search, _sent_texts(trace)))
    if has_given_ids and trace.tokens is None:
        unchecked.append(_UNREAD_IDS)

    result = trace
    places = []
    if masker.kinds or _UNREAD_IDS in unchecked:
        places = walk.places_in(trace, masker)
        for text in events.joined_texts or [chunk.data for chunk in trace.chunks]:
            places += [(sighting.kind, "chunks") for sighting in masker.sightings(text)]
        result = walk.masked(blank_stages(trace, masker), masker)
        texts = events.masked(masker)
        chunks = [replace(old, data=new) for old, new in zip(trace.chunks, texts, strict=True)]
        server = result.server and _server(result.server, second_answer.masked(masker))
        result = replace(result, chunks=chunks, server=server)
        if has_given_ids:
            result = _without_given_ids(result)
    rows = masked_kinds(masker, places, trace.masked)
    findings = with_report(result.findings, rows, masker, unchecked)
    return replace(result, masked=rows, findings=findings)


def _teach(masker: SecretMasker, trace: Trace, answers: list[DecodedEvents]) -> None:
    walk.learn_from(trace, masker)
    masker.learn_keys(keys_of(trace.request, trace.conversion))
    outputs = [text for answer in answers for text in answer.joined_texts]
    for answer in answers:
        answer.teach(masker)
    for choice in trace.choices:
        generation = choice.generation
        outputs += [generation.text, choice.parse.text]
        masker.learn("".join(token.text for token in generation.tokens))  # It has the stop string.
    if trace.prompt is not None:
        prompt = trace.prompt
        masker.learn_parts(prompt.text, [span.start for span in prompt.spans])
        for choice in trace.choices if prompt.continued else ():
            masker.learn_parts(prompt.text + choice.generation.text, [len(prompt.text)])
    for output in outputs:
        masker.learn_opening(output)


def _server(server: ServerRecord, second_answer: list[str]) -> ServerRecord:
    """The server's record without the ids that came with no text, and so can't be checked."""
    if server.prompt_text is None:
        server = replace(server, prompt_ids=None)
    if server.raw_output is None:
        server = replace(server, output_ids=None)
    if server.second_request is None:
        return server
    return replace(server, second_request=replace(server.second_request, response=second_answer[0]))


def _sent_texts(trace: Trace) -> list[str]:
    original = trace.conversion.original if trace.conversion else {}
    bodies = [original, trace.request.model_extra or {}]
    return [trace.raw_body or "", *(json.dumps(body, default=str) for body in bodies)]


def _without_given_ids(trace: Trace) -> Trace:
    """The trace with 0 for each masked token, where its request gave the prompt as ids."""

    def zeroed(given: re.Match[str]) -> str:
        known = trace.tokens.ids if trace.tokens else []
        if len(known) != len(re.findall(r"\d+", given[2])):
            known = []
        ids = iter(known)
        return given[1] + re.sub(r"\d+", lambda _: str(max(next(ids, 0), 0)), given[2])

    raw_body, original, extras = (_GIVEN_IDS.sub(zeroed, text) for text in _sent_texts(trace))
    changes = json.loads(extras)
    conversion = trace.conversion
    if conversion is not None:
        conversion = replace(conversion, original=json.loads(original))
    if conversion is not None and isinstance(conversion.given_prompt, list):
        # Until a vocabulary decodes them, the ids are also the text of the one message.
        spelled = {"messages": [{"role": "user", "content": str(conversion.given_prompt)}]}
        conversion = replace(conversion, converted=conversion.converted | spelled)
        if trace.tokens is None:
            changes |= spelled
    request = trace.request.model_copy(update=changes)
    trace = replace(trace, request=request, conversion=conversion)
    return trace if trace.raw_body is None else replace(trace, raw_body=raw_body)


def _unchecked_media(trace: Trace) -> list[str]:
    contents = [message.get("content") for message in trace.request.messages]
    parts = [part for content in contents if isinstance(content, list) for part in content]
    media = sum(modality_of(part) is not None for part in parts)
    if not media:
        return []
    return [
        f"The request has {count(media, 'media item')}. Only text is masked, so look at what "
        "pictures and sounds show before you share them."
    ]
