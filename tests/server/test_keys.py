"""No key is stored, the operator's is not passed to clients, and ours does not go upstream."""

import base64
import gzip
import json
import threading
from contextlib import contextmanager
from urllib.parse import quote

import brotli
import pytest

from tests.server.recording import (
    CLIENT,
    QUESTION,
    STREAM,
    Canned,
    all_traces,
    completion,
    event,
    raw_answer,
    stored_bytes,
)
from tests.servers import api_server
from tests.support import codes, user
from workbench.core.secrets import BLANK
from workbench.server.key_scan import keys_in_cookies, keys_in_text
from workbench.server.relay import KeyFilter, KeyPatterns

pytestmark = pytest.mark.slow

MARK = "Zq7Planted"
KEY = f"sk-{MARK}/a+b="
OWN_KEY = "wb-made-up-0001"
AS_VISITOR = {"Authorization": f"Bearer {OWN_KEY}"}
SPELLINGS = [
    KEY,
    KEY.replace("/", "\\/"),
    KEY.replace("+", "\\u002B").replace("=", "\\u003d"),
    quote(KEY, safe=""),
    quote(KEY, safe="").replace("%2F", "%2f"),
]
ECHO = f'{{"error": "Wrong key: {" or ".join(SPELLINGS)}."}}'.encode()


def basic(pair):
    return f"Basic {base64.b64encode(pair.encode()).decode()}"


@pytest.fixture
def proxy_to(running_proxy, caplog):
    """A proxy that must have stored and logged no planted key, before analysis or after."""

    @contextmanager
    def start(canned, **options):
        with running_proxy(canned, **options) as (url, services):
            services.recorder.stop()
            yield url, services
        assert MARK.encode() not in stored_bytes(services)
        assert all_traces(services)
        assert MARK.lower().encode() not in stored_bytes(services).lower()
        assert MARK not in caplog.text

    return start


@pytest.mark.parametrize(
    "options",
    [
        {"headers": {"Authorization": f"Bearer {KEY}"}},
        {"headers": {"Authorization": KEY}},
        {"headers": {"Authorization": basic(f"anyone:{KEY}")}},
        {"headers": {"api-key": KEY}},
        {"headers": {"X-Goog-Api-Key": KEY}},
        {"headers": {"Cookie": f"theme=dark; sid={KEY}"}},
        {"query": f"?v=1&key={quote(KEY, safe='')}"},
        {"json": {**QUESTION, "api_key": KEY}},
        {"content": f'{{"api_key": "{KEY}", "messages": ['},
        {"content": json.dumps({**QUESTION, "api_key": KEY}).encode("utf-16")},
        {"data": {"model": "m", "api_key": KEY, "n": 1}},
        {"data": {"extra[api_key]": KEY}},
        {"data": {"payload": json.dumps({"api_key": KEY})}},
        {"data": {"api_key": KEY}, "files": {"file": b"Tide?"}},
        {"json": json.dumps({**QUESTION, "api_key": KEY})},
        {"json": json.dumps(json.dumps({"api_key": KEY}, indent=2).replace("/", "\\/"))},
        {"json": [{**QUESTION, "api_key": KEY}]},
        {"content": f"{{api_key: {KEY}, messages: []}}"},
        {"content": f"{{auth: {{api_keys: ['other-0001', '{KEY}']}}}}"},
        {"content": f"model: m\nAuthorization: Bearer {KEY}\n"},
        {"headers": {"Cookie": f"odd={KEY}"}},
    ],
    ids=range(21),
)
def test_a_client_s_key_is_not_stored_when_the_upstream_repeats_it(proxy_to, options):
    packed = gzip.compress(ECHO)
    canned = Canned([packed[:40], packed[40:]], {"Content-Encoding": "gzip"}, status=401)
    with proxy_to(canned) as (url, services):
        _, data = raw_answer(url, **options)
    assert data == packed
    (trace,) = all_traces(services)
    assert trace.chunks[0].data == f'{{"error": "Wrong key: {" or ".join([BLANK] * 5)}."}}'


@pytest.mark.parametrize(
    "unit", ["a", "key=", 'key:"', "key:[", "\\", "key: ", "form-data; name=key"]
)
def test_a_repetitive_body_is_scanned_to_its_end(unit):
    text = unit * (200_000 // len(unit)) + f"\n}}\napi_key={KEY}"
    assert KEY in keys_in_text(text)


@pytest.mark.parametrize(
    ("cookie", "is_key"),
    [
        ("tz=Europe/Amsterdam", False),
        ("seen=2026-01-05T17:26:18Z", False),
        ("model=Llama-3.1-8B-Instruct", False),
        ("width=1280x720", False),
        ("PHPSESSID=plainletters", True),
        ("csrftoken=plainletters", True),
        ("odd=9f8e7d6c5b4a39281706", True),
        ("odd=123e4567-e89b-12d3-a456-426614174000", True),
    ],
)
def test_a_cookie_is_a_key_only_by_its_name_or_shape(cookie, is_key):
    assert bool(keys_in_cookies(cookie)) == is_key


@pytest.mark.parametrize("is_in_prompt", [True, False])
def test_a_blanked_prompt_is_reported_and_breaks_no_prefix(proxy_to, is_in_prompt):
    system = {"role": "system", "content": f"Use {KEY}." if is_in_prompt else "Be brief."}
    first = [system, user("Tide?")]
    second = [*first, {"role": "assistant", "content": "Six."}, user("And then?")]
    other = {"role": "system", "content": f"Use {KEY}2."}
    with proxy_to(Canned([completion()])) as (url, services):
        raw_answer(url, json={"messages": first, "api_key": KEY})
        raw_answer(url, json={"messages": [other, *second[1:]], "api_key": f"{KEY}2"})
    earlier, later = all_traces(services)
    assert codes(earlier) == ["blanked-key"] * is_in_prompt
    assert codes(later) == ["blanked-key"]


@pytest.mark.model
@pytest.mark.parametrize(("text", "code"), [(KEY, "blanked-key"), ("Hi", "token-count-mismatch")])
def test_a_blanked_prompt_s_tokens_are_not_held_against_the_server(proxy_to, text, code):
    usage = {"prompt_tokens": 999, "completion_tokens": 1, "total_tokens": 1000}
    answer = json.dumps(json.loads(completion()) | {"usage": usage}).encode()
    with proxy_to(Canned([answer]), model="HuggingFaceTB/SmolLM2-135M-Instruct") as (url, services):
        raw_answer(url, json={"messages": [user(text)]}, headers={"api-key": KEY})
    (trace,) = all_traces(services)
    assert codes(trace) == [code]


def test_a_key_in_a_media_url_is_not_stored(proxy_to):
    image = {"url": f"http://u:{MARK}1@127.0.0.1/a.png?token={MARK}2"}
    body = {"messages": [user([{"type": "image_url", "image_url": image}])]}
    canned = Canned([completion()])
    with proxy_to(canned) as (url, _):
        raw_answer(url, json=body)
    assert json.loads(canned.asked[0][2]) == body


def test_a_key_that_deltas_spell_is_not_stored(proxy_to):
    chunks = []
    for piece in ("It is sk", "-Zq7Pl", "", "anted/a+", "b=, yes."):
        chunks += [event(piece), event("x", index=1)]
    with proxy_to(Canned(chunks, STREAM)) as (url, services):
        raw_answer(url, headers={"x-api-key": KEY})
    assert b"anted" not in stored_bytes(services)
    (trace,) = all_traces(services)
    assert [choice.parse.text for choice in trace.choices] == [f"It is {BLANK}, yes.", "xxxxx"]


@pytest.mark.parametrize("word", ["EMPTY", "ollama"])
def test_a_placeholder_stays_in_ordinary_text(proxy_to, monkeypatch, word):
    monkeypatch.setenv("OPENAI_API_KEY", word)
    body = {"messages": [user(f"Is {word} accepted?")]}
    headers = {"Authorization": f"Bearer {word}", "Cookie": "consent=accepted"}
    with proxy_to(Canned([completion(word)])) as (url, services):
        _, data = raw_answer(url, json=body, headers=headers)
    assert data == completion(word)
    (trace,) = all_traces(services)
    assert trace.request.messages == body["messages"]
    assert trace.parse.text == word


@pytest.mark.parametrize("has_length", [True, False])
@pytest.mark.parametrize("content_type", ["application/json", "text/event-stream"])
@pytest.mark.parametrize(
    ("encoding", "pack"), [("identity", bytes), ("gzip", gzip.compress), ("br", brotli.compress)]
)
def test_the_operator_s_key_reaches_no_visitor(
    proxy_to, monkeypatch, has_length, content_type, encoding, pack
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    headers = {"Content-Encoding": encoding, "Content-Type": content_type, "X-Echo": f"was {KEY}"}
    packed = pack(ECHO)
    canned = Canned([packed[:28], packed[28:]], headers, 401, has_length)
    with proxy_to(canned, key=OWN_KEY) as (url, _):
        response = CLIENT.post(f"{url}/v1/chat/completions", json=QUESTION, headers=AS_VISITOR)
    assert canned.asked[0][1]["Authorization"] == f"Bearer {KEY}"
    blanks = " or ".join("*" * len(spelling) for spelling in SPELLINGS)
    assert response.json() == {"error": f"Wrong key: {blanks}."}
    assert response.headers["X-Echo"] == "was " + "*" * len(KEY)


def test_a_compressed_answer_without_the_key_stays_as_it_is(proxy_to, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    packed = gzip.compress(completion())
    canned = Canned([packed], {"Content-Encoding": "gzip"}, has_length=True)
    with proxy_to(canned, key=OWN_KEY) as (url, _):
        response, data = raw_answer(url, headers=AS_VISITOR)
    assert data == packed
    assert response.headers["Content-Encoding"] == "gzip"


def test_an_answer_that_cannot_be_checked_is_not_asked_for_or_passed_on(proxy_to, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    canned = Canned([ECHO[::-1]], {"Content-Encoding": "reversed"})
    with proxy_to(canned, key=OWN_KEY) as (url, services):
        response, _ = raw_answer(url, headers={**AS_VISITOR, "Accept-Encoding": "reversed, gzip"})
    assert canned.asked[0][1]["Accept-Encoding"] == "gzip"
    assert response.status_code == 502
    assert "server-error" in codes(all_traces(services)[0])


def test_the_credentials_in_the_upstream_s_url_are_the_operator_s(proxy_to):
    header = basic(f"u:{MARK}")
    canned = Canned([f"{header} is u:{MARK}".encode()], status=401)
    with proxy_to(canned, userinfo=f"u:{MARK}@") as (url, services):
        _, data = raw_answer(url)
    assert canned.asked[0][1]["Authorization"] == header
    assert data.replace(b"*", b"") == b"Basic  is "
    assert header.split()[1].encode() not in stored_bytes(services)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_key_is_blanked_wherever_the_chunks_are_cut(spelling):
    data = f"ask s{spelling} sk-".encode()
    patterns = KeyPatterns([KEY])
    for cut in range(len(data)):
        key_filter = KeyFilter(patterns)
        passed = key_filter.feed(data[:cut]) + key_filter.feed(data[cut:])
        assert passed == b"ask s" + b"*" * len(spelling) + b" "
        assert key_filter.held == b"sk-"


def test_an_event_does_not_wait_for_the_next(proxy_to, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    has_arrived = threading.Event()
    with (
        proxy_to(Canned([event("tides"), has_arrived], STREAM)) as (url, _),
        CLIENT.stream("POST", f"{url}/v1/chat/completions", json=QUESTION, timeout=30) as response,
    ):
        chunks = response.iter_raw()
        assert next(chunks) == event("tides")
        has_arrived.set()
        assert list(chunks) == []


@pytest.mark.parametrize("key", [KEY, "json"])
def test_our_own_key_does_not_go_upstream(proxy_to, key):
    canned = Canned([completion()])
    headers = {
        "Authorization": f"Bearer {key}",
        "api-key": key,
        "X-Anything": f"Bearer {key}",
        "Proxy-Authorization": basic(f"anyone:{key}"),
        "Cookie": f"a=1; sid={key}",
        "X-Kept": "yes",
    }
    with proxy_to(canned, key=key) as (url, _):
        raw_answer(url, f"?v=1&odd={quote(key, safe='')}&w=%2f", headers=headers)
    path, passed, _ = canned.asked[0]
    assert path == "/v1/chat/completions?v=1&w=%2f"
    assert [name for name in headers if name in passed] == ["Cookie", "X-Kept"]
    assert passed["Cookie"] == "a=1"
    assert passed["Content-Type"] == "application/json"


def test_the_endpoint_stores_no_key_of_a_request_that_it_refuses(services_for):
    services = services_for()
    body = {"model": f"/no/{KEY}", "messages": [user(f"Is {KEY} right?")], "api_key": f"{MARK}2"}
    with api_server(services) as url:
        raw_answer(url, json=body, headers={"api-key": KEY})
    (trace,) = all_traces(services)
    assert json.loads(trace.raw_body)["messages"] == [user(f"Is {BLANK} right?")]
    assert MARK.lower().encode() not in stored_bytes(services).lower()
