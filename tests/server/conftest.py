from contextlib import contextmanager

import pytest

from tests.server.agents import TEMPLATE, ScriptedModel
from tests.server.recording import canned_server
from tests.servers import api_server
from tests.support import SMOL
from workbench.core.isolation import Workers
from workbench.server import services
from workbench.server.settings import Settings


@pytest.fixture(scope="package")
def workers():
    """One set of workers for all these tests, since starting one takes most of a test's time."""
    shared = Workers()
    yield shared
    shared.close()


@pytest.fixture
def services_for(tmp_path, monkeypatch, workers):
    """A function that makes services with these settings, and a history of their own."""
    monkeypatch.setenv("WORKBENCH_DATA_DIR", str(tmp_path))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setattr(services, "Workers", lambda: workers)
    return lambda **settings: services.Services(Settings(**settings))


@pytest.fixture
def running_proxy(services_for):
    """A context with the URL and the services of a proxy, whose upstream gives a canned answer."""

    @contextmanager
    def start(canned, userinfo="", **settings):
        with canned_server(canned) as upstream:
            services = services_for(upstream=upstream.replace("//", f"//{userinfo}"), **settings)
            with api_server(services) as url:
                yield url, services

    return start


@pytest.fixture
def scripted(services_for):
    """A context with the URL and the services of an endpoint, and the model that it plays."""

    @contextmanager
    def start(**settings):
        model = ScriptedModel()
        settings = {"model": SMOL, "template": TEMPLATE, "format": "hermes", **settings}
        services = model.answer_for(services_for(**settings))
        with api_server(services) as url:
            yield url, services, model

    return start
