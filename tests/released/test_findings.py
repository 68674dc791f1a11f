"""Each finding code that the release documented is still given for its cause."""

import re

import pytest

import workbench as wb
from tests.released import samples, surface
from tests.released.samples import (
    ANSWER,
    CHAT,
    EXAMPLE,
    QUESTION,
    REQUEST,
    SERVED_DELTAS,
    TEMPLATE,
    USAGE,
    Careless,
    event_stream,
    image_part,
    request_with,
)
from tests.servers import Script, free_port, scripted_server
from tests.support import ROOT, assistant, call, codes, text, tool, user

FIRST = "{{ messages[0].content }}"
EACH = "{% for turn in messages %}{{ turn.content }}{% endfor %}"
IMAGES_FIRST = (
    "{% for part in messages[0].content if part.type != 'text' %}<image>{% endfor %}"
    "{% for part in messages[0].content %}{{ part.text }}{% endfor %}"
)
FORGETFUL = TEMPLATE.replace("turn.content", "(turn.content if loop.last else turn.content[:2])")
CALLING = [user("Tide?"), assistant("Wait.", tool_calls=[call("tide", '{"port": "Brest"}')])]
CALL_DELTA = {"index": 0, "id": "1", "function": {"name": "tide", "arguments": "{}"}}
BROKEN_CALL = '<tool_call>{"name": "tide", "arguments": {}</tool_call>'
CACHED = {**USAGE, "prompt_tokens_details": {"cached_tokens": 2}}

# test_routes.py asserts these, which only the proxy gives.
OF_THE_PROXY = {"client-left", "token-count-mismatch"}


class Crashing(Careless):
    """A parser that raises at the end of each output."""

    def finish(self):
        raise RuntimeError("No.")


def raw(request, template=TEMPLATE):
    return wb.render(request, template, adapt=False)


def served(script):
    with scripted_server(script) as url:
        return wb.profile(QUESTION, url=url, runs=1, warmup=0)


def tokens_of(request, model, template=TEMPLATE):
    return wb.tokenize(wb.render(request, template), model)


def audit_of(row, model, **options):
    return wb.audit([row], model, workers=1, **options)


def double_bos(_):
    tokenizer = samples.text_tokenizer()
    tokenizer.bos_token = "<|user|>"
    return tokens_of(QUESTION, tokenizer, "<|user|>" + TEMPLATE)


def failing(model, error):
    def fail(*_):
        raise error

    pipeline = wb.Pipeline(model)
    pipeline.model.lm_head.register_forward_pre_hook(fail)
    return wb.trace(REQUEST, pipeline)


def out_of_memory(model):
    import torch

    return failing(model, torch.OutOfMemoryError("CUDA out of memory."))


def marker_missing(model):
    ids = samples.text_tokenizer().encode("<think>Hm.</think>Six.")
    return wb.parse("Hm.Six.", "hermes", tokenizer=model, token_ids=ids)


RAISED = {
    "invalid-format": lambda: wb.parse("Six.", 'version = 1\nstart = "nowhere"\n'),
    "invalid-request": lambda: wb.render({"messages": 3}, TEMPLATE),
    "render-error": lambda: wb.render(QUESTION, "{{ 1 / 0 }}"),
    "template-limit": lambda: wb.render(QUESTION, "{{ raise_exception('No.') }}"),
    "unusable-input": lambda: wb.Trace.load(ROOT / "missing.json"),
}
WITHOUT_MODEL = {
    "adapted-request": lambda: wb.render([user([text("Tide?")])], TEMPLATE),
    "broken-stream": lambda: served(Script(SERVED_DELTAS, breaks=True)),
    "cached-prefill": lambda: served(Script(SERVED_DELTAS, usage=CACHED)),
    "call-in-reasoning": lambda: wb.parse(ANSWER.replace("</think>", ""), "hermes"),
    "chunking-dependent": lambda: wb.check_parser(ANSWER, "hermes", parser=Careless),
    "connection-failed": lambda: wb.profile(QUESTION, url=f"http://127.0.0.1:{free_port()}"),
    "date-dependent": lambda: raw(QUESTION, FIRST + "{{ strftime_now('%Y') }}"),
    "detected-format": lambda: wb.parse(ANSWER),
    "discarded-text": lambda: wb.parse("<|tool_calls_section_begin|>Lost.", "kimi_k2"),
    "double-encoded-arguments": lambda: raw(CALLING),
    "dropped-field": lambda: raw(CALLING, EACH),
    "dropped-message": lambda: raw(CHAT, FIRST),
    "dropped-tools": lambda: raw(REQUEST, EACH),
    "dumped-content": lambda: raw([user([text("Tide?")])], "{{ messages[0].content | tojson }}"),
    "empty-stream": lambda: served(Script([], usage=USAGE)),
    "escaped-json": lambda: raw([user("é")], "{{ messages[0] | tojson(ensure_ascii=true) }}"),
    "extra-turn": lambda: raw(CHAT[:2]),
    "ignored-field": lambda: raw({"messages": QUESTION, "chat_template_kwargs": {"sea": 1}}),
    "invalid-arguments": lambda: wb.parse(ANSWER, "hermes", tools=[tool("tide", port="integer")]),
    "invalid-delta": lambda: wb.parse(event_stream({"tool_calls": [{**CALL_DELTA, "index": 2}]})),
    "malformed-call": lambda: wb.parse(BROKEN_CALL, "hermes"),
    "marker-leak": lambda: wb.parse("Six.</tool_call>", "hermes"),
    "missing-usage": lambda: served(Script(SERVED_DELTAS)),
    "other-format": lambda: wb.parse(ANSWER, "kimi_k2"),
    "parser-crash": lambda: wb.check_parser("Six.", "hermes", parser=Crashing),
    "parser-mismatch": lambda: wb.compare_parser(ANSWER, "hermes", parser=Careless),
    "placeholder-mismatch": lambda: wb.render(
        request_with(text("<image>"), image_part()), samples.VISION_TEMPLATE
    ),
    "prefix-break": lambda: raw(CHAT, FORGETFUL),
    "python-repr": lambda: raw([user([text("Tide?")])]),
    "renderer-dependent": lambda: raw(QUESTION, FIRST + "assistant\n"),
    "reordered-content": lambda: wb.render([user([text("This:"), image_part()])], IMAGES_FIRST),
    "server-error": lambda: served(Script([], status=500)),
    "truncated-call": lambda: wb.parse(ANSWER[:-20], "hermes"),
    "undefined-variable": lambda: wb.render(QUESTION, "{{ bos_token }}" + FIRST),
    "unknown-role": lambda: raw([*QUESTION, {"role": "gpt", "content": "Six."}]),
    "unknown-tool": lambda: wb.parse(ANSWER, "hermes", tools=[tool("wind")]),
    "unopened-reasoning": lambda: wb.parse("Hm.</think>Six.", "hermes"),
    "wrong-finish-reason": lambda: wb.parse(event_stream({"tool_calls": [CALL_DELTA]})),
}
WITH_MODEL = {
    "context-length": lambda model: wb.trace([user("a" * 2000)], model),
    "control-token-in-input": lambda model: tokens_of([user("<|end|>")], model),
    "double-bos": double_bos,
    "empty-answer": lambda model: audit_of([user("Tide?"), assistant(" ")], model),
    "empty-mask": lambda model: tokens_of(EXAMPLE, model).compare_mask([0] * 13),
    "llama-stack-difference": lambda model: wb.trace(samples.LLAMA_STACK_REQUEST, model),
    "marker-missing": marker_missing,
    "mask-mismatch": lambda model: tokens_of(EXAMPLE, model).compare_mask([1] * 13),
    "media-error": lambda model: wb.trace(request_with(image_part()), model),
    "model-error": lambda model: failing(model, RuntimeError("The shapes differ.")),
    "no-format": lambda model: wb.trace(REQUEST, model, template=samples.UNREADABLE_CALLS),
    "out-of-memory": out_of_memory,
    "read-as-output": lambda model: audit_of({"prompt": "Why?", "response": "Because."}, model),
    "retokenization-drift": lambda model: wb.tokenize(
        samples.text_tokenizer().convert_tokens_to_ids(list("Hm.")), model
    ),
    "stop-token-untrained": lambda model: tokens_of(EXAMPLE, model).compare_mask(
        [0] * 8 + [1] * 4 + [0]
    ),
    "truncated-answer": lambda model: audit_of(CHAT[:2], model, max_length=10),
    "unknown-special-token": lambda model: tokens_of(QUESTION, model, FIRST + "<|eot_id|>"),
    "unreadable-row": lambda model: audit_of(None, model),
}
WITH_VISION_MODEL = {
    "media-converted": lambda model: wb.trace(request_with(image_part()), model, generate=False),
    "uncounted-media": lambda model: audit_of(
        [user([{"type": "image", "image": "red.png"}]), assistant([text("Red.")])], model
    ),
}


def assert_found(code, record):
    """Severity decides a command's exit code, so it is part of what was released."""
    findings = getattr(record, "findings", record)
    severities = {finding.severity for finding in findings if finding.code == code}
    assert severities, f"found only {codes(record)}"
    surface.assert_kept("severities", code, severities)


@pytest.mark.parametrize("code", RAISED)
def test_an_error_has_its_code(code):
    with pytest.raises(wb.WorkbenchError) as raised:
        RAISED[code]()
    assert raised.value.code == code


@pytest.mark.parametrize("code", WITHOUT_MODEL)
def test_a_finding_that_needs_no_model(code):
    assert_found(code, WITHOUT_MODEL[code]())


@pytest.mark.model
@pytest.mark.parametrize("code", WITH_MODEL)
def test_a_finding_about_a_model(code, model):
    assert_found(code, WITH_MODEL[code](model))


@pytest.mark.model
@pytest.mark.parametrize("code", WITH_VISION_MODEL)
def test_a_finding_about_media(code, vision_model):
    assert_found(code, WITH_VISION_MODEL[code](vision_model))


def documented_codes():
    """Return the codes in the first column of the manual's tables."""
    manual = (ROOT / "docs/findings.md").read_text("utf-8")
    first_cells = re.findall(r"^\| (`.*?) \|", manual, re.MULTILINE)
    return sorted(re.findall(r"`(.+?)`", " ".join(first_cells)))


def test_each_documented_code_has_a_case():
    today = documented_codes() if surface.IS_RECORDING else None
    documented = surface.released("names", "finding codes", today)
    tried = {*RAISED, *WITHOUT_MODEL, *WITH_MODEL, *WITH_VISION_MODEL, *OF_THE_PROXY}
    assert tried == set(documented)
