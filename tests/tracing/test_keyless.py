"""No key of a request stays in a trace, a profile or a log. Every key here is made up."""

import json
import logging

import pytest

import workbench as wb
from tests.pictures import circle, encoded
from tests.servers import QuietHandler, Script, http_server, scripted_server
from tests.support import codes, tool, user
from tests.tracing.scripted import TEMPLATE, ScriptedBackend, byte_assets
from workbench.media.fetch import fetch
from workbench.tracing.run import complete, prepare
from workbench.views.terminal import as_text

KEY = "Zq7made9up3Xk2w5"
URL = f"http://u:{KEY}@127.0.0.1:1/a.png?size=2&token={KEY}"  # It is never fetched.
IMAGE = {"type": "image_url", "image_url": {"url": URL}}
PRINTS_URLS = "{% for m in messages %}{{ m.content | tojson }}{% endfor %}"
PNG = encoded(circle("red"))


def inspected(request, template=TEMPLATE):
    return prepare(request, byte_assets(), purpose="inspection", template=template, adapt=False)


def assert_keyless(record):
    for text in (record.to_json(), record.to_html(), as_text(record)):
        assert KEY[:8] not in text


def test_a_secret_field_is_blanked_and_the_prompt_is_not():
    request = {
        "messages": [user("The EMPTY set")],
        "tools": [tool("log_in", api_key="string")],
        "api_key": KEY,
        "extra_headers": {"Authorization": "Bearer EMPTY"},
        "max_tokens": 3,
    }
    trace = inspected(request).to_trace()
    blanked = {"api_key": "…", "extra_headers": {"Authorization": "…"}}
    assert trace.request.model_dump() == request | blanked
    assert "The EMPTY set" in trace.prompt.text
    assert request["api_key"] == KEY


def test_a_printed_url_is_blanked_in_the_prompt_and_its_tokens():
    prepared = inspected([user([IMAGE])], PRINTS_URLS)
    trace = prepared.to_trace()
    assert_keyless(trace)
    assert KEY in prepared.prompt.text
    assert trace.prompt.spans == prepared.prompt.spans
    assert "".join(trace.tokens.pieces) == trace.prompt.text
    assert KEY.encode() not in bytes(token_id for token_id in trace.tokens.ids if token_id >= 0)
    assert "blanked-key" in codes(trace)
    assert wb.Trace.from_saved(json.loads(trace.saved_json()), "trace") == trace


def test_a_converted_request_is_blanked_in_both_forms():
    part = {"type": "image", "image": {"url": {"uri": URL}}}
    trace = inspected({"model_id": "m", "messages": [user([part])], "api_key": KEY}).to_trace()
    assert trace.conversion is not None
    assert_keyless(trace)


@pytest.mark.parametrize("cut", ["", "[:20] ~ '…'"])
def test_a_templates_error_does_not_quote_a_key(cut):
    template = "{{ raise_exception('No ' ~ (messages[0].content[0].image_url.url)" + cut + ") }}"
    prepared = inspected([user([IMAGE])], template)
    assert "No http://" in prepared.findings[0].message
    assert KEY[:8] not in prepared.findings[0].message
    assert KEY[:8] not in str(prepared.error)
    assert KEY[:8] not in prepared.failure.message
    assert_keyless(prepared.to_trace())


def test_an_answer_that_repeats_a_key_across_tokens_is_blanked():
    prepared = prepare({"messages": [user("Hi")], "api_key": KEY}, byte_assets(), template=TEMPLATE)
    completed = complete(prepared, ScriptedBackend([["It is ", KEY[:9], KEY[9:], "."]]))
    trace = completed.to_trace()
    assert_keyless(trace)
    assert KEY[9:] not in trace.to_json()
    assert trace.response.choices[0].message.content == f"It is {'*' * len(KEY)}."
    assert "".join(delta.content or "" for delta in trace.parse.deltas) == trace.parse.text


def test_media_are_fetched_with_the_real_url_and_logged_without_it(caplog):
    seen = []

    class Handler(QuietHandler):
        def do_GET(self):
            seen.append((self.path, self.headers["Authorization"]))
            self.reply(200, PNG)

    with http_server(Handler) as url, caplog.at_level(logging.INFO):
        body = fetch(f"{url.replace('//', f'//u:{KEY}@')}/a?token={KEY}", wb.MediaPolicy())
    assert body == PNG
    assert seen[0][0] == f"/a?token={KEY}"
    assert seen[0][1].startswith("Basic ")
    assert "/a?token=" in caplog.text
    assert KEY not in caplog.text


@pytest.mark.parametrize(
    "url", [f"127.0.0.1/a.png?token={KEY}", f"http://u:{KEY}/x@127.0.0.1/a.png", URL]
)
def test_a_media_error_does_not_quote_a_key(url, tmp_path):
    with pytest.raises(wb.WorkbenchError) as caught:
        fetch(url, wb.MediaPolicy(trusted=False, folder=tmp_path))
    assert KEY not in str(caught.value)
    part = {"type": "image_url", "image_url": {"url": url}}
    assert_keyless(inspected([user([part])]).to_trace())


def test_a_profiled_server_gets_the_keys_and_the_profile_does_not(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    script = Script([], status=401)
    with scripted_server(script) as url:
        request = {"messages": [user("Hi")], "api_key": KEY}
        profile = wb.profile(request, url=url.replace("//", f"//u:{KEY}@"))
    headers, body = script.requests[0]
    assert json.loads(body)["api_key"] == KEY
    assert "Refused Basic …" in profile.findings[0].message
    assert headers["Authorization"].split()[1] not in profile.to_json()
    assert_keyless(profile)
