"""What the proxy asks its upstream after an exchange, and when it asks nothing."""

import time

import pytest

from tests.remote.stand_ins import CHAT, answering, completion, plain, rendering
from tests.support import codes, problems, user
from workbench.core import limits
from workbench.generation.remote.options import ConnectionOptions
from workbench.server.analysis import Upstream
from workbench.tracing.capture import Capture

pytestmark = pytest.mark.slow

TEMPLATE = "User: {{ messages[0].content }}\nBot:"
QUESTION = {"messages": [user("When is high tide?")]}


def test_the_clients_request_goes_once_and_unchanged(through_proxy):
    asked = []
    with answering(rendering(TEMPLATE), asked) as url:
        trace = through_proxy(url, QUESTION)
    assert [body for path, body, _ in asked if path == CHAT] == [QUESTION]
    assert asked[0][0] == CHAT
    assert trace.prompt.text == trace.server.prompt_text == "User: When is high tide?\nBot:"
    assert trace.prompt.span_at(8).path == "messages[0].content"


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


@pytest.mark.parametrize(
    ("answer", "sent", "settings"),
    [
        (rendering(TEMPLATE), QUESTION, {"is_passive": True}),
        (rendering(TEMPLATE), {"messages": [user([IMAGE])]}, {}),
        (plain(completion("Six.")), QUESTION, {}),
        (plain(completion("Six.", system_fingerprint="fp_ollama")), QUESTION, {}),
    ],
    ids=["passive", "media", "unknown engine", "ollama"],
)
def test_nothing_is_asked(through_proxy, answer, sent, settings):
    asked = []
    with answering(answer, asked) as url:
        trace = through_proxy(url, sent, **settings)
    assert [path for path, *_ in asked] == [CHAT]
    assert (trace.server.prompt_text, trace.generation.is_reassembled) == (None, True)


def test_an_upstream_that_refuses_the_questions_costs_no_trace(through_proxy):
    def guarded(path, body):
        return rendering(TEMPLATE)(path, body) if path == CHAT else (401, {"error": "No key."})

    with answering(guarded) as url:
        trace = through_proxy(url, QUESTION)
    assert (trace.server.engine, trace.server.prompt_text) == ("llama.cpp", None)
    assert (trace.generation.text, codes(trace)) == ("Six.", [])


def test_a_verbose_llama_cpp_tells_the_raw_output_unasked(through_proxy):
    verbose = {"content": "<think>Hm.</think>Six.", "prompt": "User: Tide?"}
    message = {"content": "Six.", "reasoning_content": "Hm."}
    whole = completion(message, (3, 6), timings={"predicted_n": 6}, __verbose=verbose)
    with answering(plain(whole)) as url:
        trace = through_proxy(url, QUESTION, is_passive=True)
    assert trace.server.prompt_text == "User: Tide?"
    assert trace.server.raw_output == trace.generation.text == verbose["content"]
    assert (trace.generation.is_reassembled, problems(trace)) == (False, [])


def test_an_old_request_or_another_servers_is_not_asked_about():
    upstream = Upstream("http://user:word@127.0.0.1:8000?api-version=1", ConnectionOptions())
    ours = Capture(body="{}", upstream="http://127.0.0.1:8000/v1")
    other = Capture(body="{}", upstream="http://127.0.0.1:8001/v1")
    now = time.time()
    assert upstream.has_just_answered(ours, {"time": now})
    assert not upstream.has_just_answered(other, {"time": now})
    assert not upstream.has_just_answered(ours, {"time": now - limits.QUESTION_AGE_SECONDS - 1})
