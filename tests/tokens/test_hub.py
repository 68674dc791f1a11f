"""Models from a Hub: new commits, round trips, and working offline."""

import hashlib
import json
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import pytest

from tests.servers import QuietHandler, free_port, http_server
from tests.tokens.support import printed_json, start_python

pytestmark = pytest.mark.model

MODEL = "harbor/tides"
TOKENIZE = f"""import workbench as wb
print(wb.tokenize(wb.render([{{"role": "user", "content": "high"}}], "{MODEL}"), "{MODEL}").ids)
"""
READ_FILES = f"""import json
from workbench.core.hub import ModelFiles

files = ModelFiles("{MODEL}")
print(json.dumps([files.json("tokenizer_config.json")["chat_template"], files.find("absent")]))
"""
TEMPLATE = "{{ messages[0].content }}"


@dataclass
class Repository:
    """One model's latest commit, and the requests that were made about it."""

    commit: str = ""
    files: dict[str, bytes] = field(default_factory=dict)
    requests: list[str] = field(default_factory=list)
    has_api: bool = True

    def push(self, vocabulary):
        from tokenizers import Tokenizer
        from tokenizers.models import WordLevel

        config = {"tokenizer_class": "TokenizersBackend", "chat_template": TEMPLATE}
        self.files = {
            "tokenizer.json": Tokenizer(WordLevel(vocabulary, unk_token="?")).to_str().encode(),
            "tokenizer_config.json": json.dumps(config).encode(),
        }
        self.commit = hashlib.sha1(self.files["tokenizer.json"]).hexdigest()


def handler_for(repository):
    class Hub(QuietHandler):
        """The two routes that loading a tokenizer needs: a model's summary, and a file."""

        def do_GET(self):
            path = urlsplit(self.path).path
            filename = path.rpartition("/")[2]
            if MODEL in path:
                repository.requests.append(path)
            if path == f"/api/models/{MODEL}" and repository.has_api:
                siblings = [{"rfilename": name} for name in repository.files]
                info = {"id": MODEL, "sha": repository.commit, "siblings": siblings}
                self.reply(200, json.dumps(info).encode())
            elif "/resolve/" in path and filename in repository.files:
                self.send_file(repository.files[filename])
            else:
                self.reply(404, **{"X-Error-Code": "EntryNotFound"})

        do_HEAD = do_GET

        def send_file(self, content):
            headers = {
                "Content-Length": len(content),
                "ETag": hashlib.sha1(content).hexdigest(),
                "X-Repo-Commit": repository.commit,
            }
            self.reply(200, content if self.command == "GET" else b"", **headers)

    return Hub


@pytest.fixture
def repository(tmp_path, monkeypatch):
    repository = Repository()
    repository.push({"?": 0, "high": 1, "low": 2})
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("WORKBENCH_CACHE_DIR", str(tmp_path / "cache"))
    with http_server(handler_for(repository)) as url:
        monkeypatch.setenv("HF_ENDPOINT", url)
        yield repository


def run(script, **environment):
    return printed_json(start_python(script, **environment))


def test_a_known_model_costs_one_round_trip_and_a_new_commit_is_noticed(repository):
    assert run(TOKENIZE) == [1]
    repository.requests.clear()
    assert run(TOKENIZE) == [1]
    assert repository.requests == [f"/api/models/{MODEL}"]

    repository.push({"?": 0, "low": 1, "high": 2})
    assert run(TOKENIZE) == [2]
    assert run(TOKENIZE, HF_HUB_OFFLINE="1") == [2]
    assert run(TOKENIZE, HF_ENDPOINT=f"http://127.0.0.1:{free_port()}") == [2]


def test_files_that_were_only_read_are_there_offline(repository):
    assert run(READ_FILES) == [TEMPLATE, None]
    assert run(READ_FILES, HF_HUB_OFFLINE="1") == [TEMPLATE, None]


def test_a_mirror_that_serves_only_files(repository):
    repository.has_api = False
    assert run(READ_FILES) == [TEMPLATE, None]
