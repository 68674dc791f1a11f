"""The key, the headers, the CA file and the time-out, in every command that calls a server."""

import ssl
import subprocess
import threading
from contextlib import contextmanager

import pytest

import workbench as wb
from tests.remote.stand_ins import answering, completion, plain
from tests.servers import free_port
from tests.support import ROOT, user

QUESTION = {"messages": [user("When is high tide?")]}
KEY = "sk-0123456789abcdef"
COMMANDS = {
    "trace": ["trace", "-", "--url"],
    "diff": ["diff", "-", ROOT / "workbench/examples/tool_calling.jinja"],
    "profile": ["profile", "-", "--runs", "1", "--warmup", "0", "--url"],
}


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """The file of a certificate for loopback that signs itself, and a server's context for it."""
    folder = tmp_path_factory.mktemp("tls")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    command += " -subj /CN=tides -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out ca.pem"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "ca.pem", folder / "key.pem")
    return folder / "ca.pem", context


@contextmanager
def silent_server():
    released = threading.Event()

    def answer(path, body):
        released.wait(30)
        return 200, {}

    with answering(answer) as url:
        yield url
        released.set()


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_sends_the_key_and_headers_over_tls(command, certificate, run, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    ca_file, context = certificate
    requests = []
    with answering(plain(completion("Six.", (5, 2))), requests, tls=context) as url:
        words = [*COMMANDS[command], f"{url}?api-version=1", "--header", "X-Team: tides", "--json"]
        untrusted = run(*words, stdin=QUESTION)
        assert requests == []
        trusted = run(*words, "--ca-file", ca_file, stdin=QUESTION)
    assert untrusted.code != 0
    assert "CA file" in untrusted.out + untrusted.err
    sent = {(headers["Authorization"], headers["X-Team"]) for _, _, headers in requests}
    assert sent == {(f"Bearer {KEY}", "tides")}
    assert all(path.endswith("?api-version=1") for path, *_ in requests)
    assert KEY not in trusted.out + trusted.err


@pytest.mark.parametrize("command", ["trace", "diff"])
def test_a_silent_server_is_given_up(command, run):
    with silent_server() as url:
        result = run(*COMMANDS[command], url, "--timeout", "0.1", stdin=QUESTION)
    assert result.code == 2
    assert "silent for 0.1 s" in result.err


def test_a_server_that_is_down_is_the_traces_failure():
    trace = wb.trace(QUESTION, url=f"http://127.0.0.1:{free_port()}")
    assert (trace.failure.code, trace.failure.blame) == ("connection-failed", None)
    assert trace.request.messages == QUESTION["messages"]


def test_a_refusal_is_quoted_without_the_keys(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    other = "tk-fedcba9876543210"
    with answering(lambda path, body: (401, {"error": f"Not {KEY} or {other}"})) as url:
        trace = wb.trace(QUESTION, url=url, headers={"X-Api-Key": other})
    assert trace.failure.message.startswith("The server answered 401: Not ")
    assert KEY not in trace.to_json()
    assert other not in trace.to_json()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"url": "127.0.0.1:8000"}, "should look like"),
        ({"headers": {"X Team": "a"}}, "one word"),
        ({"headers": {"X-Team": "a\nb"}}, "one line"),
        ({"timeout": 0}, "above 0"),
        ({"ca_file": "missing.pem"}, "Cannot read the CA file"),
        ({"ca_file": __file__}, "holds no certificate"),
        ({"url": None, "timeout": 3}, "are for a server"),
    ],
)
def test_unusable_options_are_refused_before_anything_is_sent(options, words):
    requests = []
    server = answering(plain(completion("Six.")), requests)
    with server as url, pytest.raises(wb.WorkbenchError, match=words):
        wb.trace(QUESTION, **{"url": url} | options)
    assert requests == []
