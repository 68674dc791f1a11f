import os
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import workbench as wb
from tests.commands import runner
from tests.peers.servers import PEER_PYTHON, llama_server, transformers_server, vllm_front_end
from tests.servers import workbench_process
from tests.support import GRANITE, SMOL, VLM
from workbench.parsing.replay.peers.process import open_process

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "deep", max_examples=3000, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_generate_tests(metafunc):
    if "corpus_file" in metafunc.fixturenames:
        folder = os.environ.get("WORKBENCH_TEMPLATE_CORPUS")
        files = sorted(Path(folder).rglob("*.jinja")) if folder else []
        assert files or not folder, (
            f"WORKBENCH_TEMPLATE_CORPUS names {folder}, which has no templates"
        )
        metafunc.parametrize("corpus_file", files, ids=[file.stem for file in files])


@pytest.fixture(scope="session")
def corpus():
    folder = os.environ.get("WORKBENCH_TEMPLATE_CORPUS") or pytest.skip(
        "WORKBENCH_TEMPLATE_CORPUS is not set"
    )
    return Path(folder)


@pytest.fixture(scope="session")
def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMOL)


@pytest.fixture(scope="session")
def smol():
    return wb.Pipeline(SMOL)


@pytest.fixture(scope="session")
def granite():
    return wb.Pipeline(GRANITE)


@pytest.fixture(scope="session")
def vlm():
    return wb.Pipeline(VLM, media=wb.MediaPolicy(embeddings=True))


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    """A function from an architecture's name to the folder of its tiny model."""
    from tests.generation.architectures import saved

    return partial(saved, root=tmp_path_factory.mktemp("architectures"))


@pytest.fixture(scope="module")  # Playwright keeps an event loop running while it is open.
def browser():
    from tests.browsing import chromium

    with chromium() as running:
        yield running


@pytest.fixture(scope="session")
def transformers_serve():
    """A real OpenAI-compatible server that isn't ours."""
    with transformers_server() as url:
        yield url


@pytest.fixture(scope="session")
def llama_cpp():
    """A healthy llama.cpp that serves granite. Tests that use it are marked `peers`."""
    with llama_server() as url:
        yield url


@pytest.fixture(scope="session")
def vllm_render():
    """vLLM's front end for granite, with its parser on. Tests that use it are marked `peers`."""
    parser = ("--enable-auto-tool-choice", "--tool-call-parser", "hermes")
    with vllm_front_end(*parser, "--trust-request-chat-template") as url:
        yield url


def without_departures(errors):
    """The errors without the two that Gradio logs if a page is left while an event is under way."""
    aborted = "AbortError: signal is aborted without reason"
    if not any(error.startswith(aborted) for error in errors):
        return list(errors)
    logged = (aborted, "Unexpected error Connection errored out")
    return [error for error in errors if not error.startswith(logged)]


@pytest.fixture
def run(capsys, monkeypatch):
    return runner(capsys, monkeypatch)


@pytest.fixture
def page(browser):
    """Fails the test on a console error, an outside request, or users' text that ran."""
    context, wrong = browser.new_context(viewport={"width": 1280, "height": 1000}), []
    context.set_default_timeout(120_000)
    context.on("console", lambda message: message.type == "error" and wrong.append(message.text))
    context.on("weberror", lambda error: wrong.append(str(error.error)))
    context.on(
        "request",
        lambda sent: (
            sent.url.startswith(("http://127.0.0.1", "blob:", "data:", "file:"))
            or wrong.append(sent.url)
        ),
    )
    opened = context.new_page()
    yield opened
    assert (without_departures(wrong), opened.evaluate("window.pwned")) == ([], None)
    context.close()


@pytest.fixture(scope="module")
def app():
    with workbench_process() as url:
        yield url


@pytest.fixture(scope="session")
def peer_parsers():
    """One process with vLLM's and SGLang's parsers. Tests that use it are marked `peers`."""
    with open_process(str(PEER_PYTHON)) as process:
        yield process
