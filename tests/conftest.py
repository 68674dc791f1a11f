import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import SMOL

settings.register_profile(
    "quick", derandomize=True, max_examples=40, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("deep", max_examples=3000, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_generate_tests(metafunc):
    if "corpus_file" in metafunc.fixturenames:
        folder = os.environ.get("WORKBENCH_TEMPLATE_CORPUS")
        files = sorted(Path(folder).glob("*.jinja")) if folder else []
        assert files or not folder, f"WORKBENCH_TEMPLATE_CORPUS names {folder}, which has no templates"
        metafunc.parametrize("corpus_file", files, ids=[file.stem for file in files])


@pytest.fixture(scope="session")
def corpus():
    folder = os.environ.get("WORKBENCH_TEMPLATE_CORPUS") or pytest.skip("WORKBENCH_TEMPLATE_CORPUS is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMOL)
