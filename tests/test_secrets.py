"""Which values count as keys, and how they are blanked. Every key here is made up."""

import base64
import json
from urllib.parse import quote

import pytest

from workbench.core.secrets import (
    BLANK,
    Blanker,
    blank,
    blank_request,
    blank_url,
    is_secret_name,
    secrets_in,
)

KEY = "sk-made/up+0123456789"
SECRET_NAMES = """
    api_key api-key x-api-key apiKey Authorization proxy-authorization token access_token key
    password client_secret X-Amz-Signature X-Amz-Credential X-Amz-Security-Token sig hf_token
    x-goog-api-key Ocp-Apim-Subscription-Key AWSAccessKeyId Cookie OPENAI_API_KEY openai_key
"""
ORDINARY_NAMES = """
    max_tokens bos_token eos_token image_token stop_token_ids prompt_cache_key Idempotency-Key
    cache_salt tokenizer author monkey keys user model X-Amz-Date Sec-WebSocket-Key _ 7
"""


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_names_that_hold_keys(name):
    assert is_secret_name(name)


@pytest.mark.parametrize("name", ORDINARY_NAMES.split())
def test_names_that_do_not(name):
    assert not is_secret_name(name)


@pytest.mark.parametrize(
    "fields",
    [
        {"api_key": KEY},
        {"extra_body": {"auth": {"value": KEY}}},
        {"extra_headers": {"Authorization": f"Bearer {KEY}"}},
        {"metadata": {"keys": [{"x-api-key": KEY}]}},
        {"api_base": f"http://host/v1?key={quote(KEY, safe='')}"},
        {"tools": [{"type": "mcp", "headers": {"Authorization": f"Bearer {KEY}"}}]},
    ],
)
def test_keys_are_found_in_a_requests_settings(fields):
    assert KEY in secrets_in({"messages": [], **fields})


@pytest.mark.parametrize(
    "shape",
    [
        lambda url: {"type": "image_url", "image_url": {"url": url}},
        lambda url: {"image_url": url},
        lambda url: {"type": "image", "url": url},
        lambda url: {"type": "video", "video": [url]},
        lambda url: {"type": "image", "image": {"url": {"uri": url}}},
        lambda url: {"type": "document", "source": {"type": "url", "url": url}},
    ],
)
def test_keys_are_found_in_media_urls(shape):
    part = shape("http://u:first-key@host/a.png?size=large&token=second-key")
    secrets = secrets_in([{"role": "user", "content": [part]}])
    assert secrets == {"u:first-key", "first-key", "second-key"}


def test_the_prompt_holds_no_keys():
    url = f"http://u:{KEY}@host/?token={KEY}"
    call = {"function": {"name": "log_in", "arguments": {"api_key": KEY, "image": url}}}
    schema = {"properties": {"api_key": {"type": "string"}}}
    request = {
        "messages": [
            {"role": "user", "content": url},
            {"role": "user", "content": [{"type": "text", "text": url}]},
            {"role": "assistant", "tool_calls": [call]},
        ],
        "tools": [{"type": "function", "function": {"name": "log_in", "parameters": schema}}],
        "response_format": {"type": "json_schema", "json_schema": {"schema": schema}},
        "prompt_cache_key": "conversation-1",
    }
    assert secrets_in(request) == set()


def test_a_request_may_nest_past_pythons_stack():
    request = {"api_key": KEY}
    for _ in range(5000):
        request = {"extra_body": request}
    assert secrets_in(request) == {KEY}


def test_every_spelling_is_blanked():
    key = 'u:é"/+ 0123456789'
    escaped = json.dumps(key)[1:-1]
    basic = base64.b64encode(key.encode()).decode()
    for spelling in (key, escaped, escaped.replace("/", "\\/"), quote(key, safe=""), basic):
        assert blank(f"\ud83d bad key {spelling}.", {key}) == f"\ud83d bad key {BLANK}."


def test_a_placeholder_goes_only_where_it_is_a_keys_value():
    text = 'EMPTY is EMPTY: {"api_key": "EMPTY", "state": "EMPTY"} http://u:EMPTY@host?key=EMPTY'
    expected = 'EMPTY is EMPTY: {"api_key": "…", "state": "EMPTY"} http://u:…@host?key=…'
    assert blank(text, {"EMPTY"}) == expected


def test_a_key_that_begins_with_another_goes_whole():
    assert blank(f"{KEY}-and-more", {KEY, f"{KEY}-and-more"}) == BLANK


def test_a_blank_can_keep_the_length():
    assert Blanker({"clé-0123456"}).text("é clé-0123456 é", keep_length=True) == "é *********** é"


def test_thousands_of_keys_are_blanked_in_one_pass():
    keys = [f"sk-made-up-{number:06}" for number in range(3000)]
    assert blank(" ".join(keys * 10), keys) == " ".join(BLANK * 30_000)


def test_a_request_is_blanked_in_the_form_that_it_has():
    def messages(url):
        return [{"role": "user", "content": [{"type": "image", "url": url}]}]

    assert blank_request(messages("http://host/?key=a")) == messages("http://host/?key=…")
    assert blank_request({"api_key": "a", "user": "a"}) == {"api_key": BLANK, "user": "a"}


def test_a_url_keeps_all_but_its_keys():
    url = "https://u:p@ss@host:8/a@b.png?size=2&X-Amz-Signature=ab&token=c#top"
    assert blank_url(url) == "https://…@host:8/a@b.png?size=2&X-Amz-Signature=…&token=…#top"
