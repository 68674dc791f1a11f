import pytest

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
