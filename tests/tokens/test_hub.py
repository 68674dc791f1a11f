"""Models from a Hub: new commits, round trips, and working offline."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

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
READ_NAMES = """import json, sys
import workbench as wb
from workbench.core.hub import ModelFiles

def vocabulary_of(name):
    try:
        return ModelFiles(name).json("tokenizer.json")["model"]["vocab"]["high"]
    except wb.WorkbenchError as error:
        return str(error)

for name in sys.argv[1:]:
    if isinstance(vocabulary_of(name), int):
        wb.Template.load(name)
print(json.dumps([vocabulary_of(name) for name in sys.argv[1:]]))
"""
TEMPLATE = "{{ messages[0].content }}"


@dataclass
class Repository:
    """One model's latest commit, and the requests that were made about it."""

    commit: str = ""
    files: dict[str, bytes] = field(default_factory=dict)
    requests: list[str] = field(default_factory=list)
    has_api: bool = True
    revisions: dict[str, tuple[str, dict[str, bytes]]] = field(default_factory=dict)

    def tag(self, name):
        self.revisions[name] = self.revisions[self.commit] = (self.commit, self.files)

    def at(self, revision):
        """The commit and the files of a revision, or None."""
        if revision in ("main", self.commit):
            return self.commit, self.files
        return self.revisions.get(revision)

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
            named = re.search("/(?:revision|resolve)/([^/]+)", path)
            found = repository.at(unquote(named[1]) if named else "main")
            if found is None:
                self.reply(404, **{"X-Error-Code": "RevisionNotFound"})
                return
            commit, files = found
            is_summary = re.fullmatch(f"/api/models/{MODEL}(/revision/.*)?", path)
            if is_summary and repository.has_api:
                siblings = [{"rfilename": name} for name in files]
                info = {"id": MODEL, "sha": commit, "siblings": siblings}
                self.reply(200, json.dumps(info).encode())
            elif "/resolve/" in path and filename in files:
                self.send_file(files[filename], commit)
            else:
                self.reply(404, **{"X-Error-Code": "EntryNotFound"})

        do_HEAD = do_GET

        def send_file(self, content, commit):
            headers = {
                "Content-Length": len(content),
                "ETag": hashlib.sha1(content).hexdigest(),
                "X-Repo-Commit": commit,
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


def test_a_branch_a_tag_and_a_commit_are_there_offline_too(repository):
    old_commit = repository.commit
    repository.tag("v1")
    repository.tag("refs/pr/1")
    repository.push({"?": 0, "low": 1, "high": 2})
    names = [f"{MODEL}@{name}" for name in ("v1", "refs/pr/1", old_commit, "main", "v9")]

    *ids, error = printed_json(start_python(READ_NAMES, *names))
    assert ids == [1, 1, 1, 2]
    assert error.startswith(f"{MODEL} has no revision 'v9'.")
    *ids, error = printed_json(start_python(READ_NAMES, *names, HF_HUB_OFFLINE="1"))
    assert ids == [1, 1, 1, 2]
    assert error.startswith(f"{MODEL}@v9 is not in the cache")
    assert run(TOKENIZE.replace(MODEL, f"{MODEL}@v1")) == [1]


def test_an_adapter_on_the_hub_takes_its_base_at_the_revision_that_it_names(repository):
    repository.tag("v1")
    config = {"base_model_name_or_path": MODEL, "revision": "v1"}
    repository.revisions["lora"] = ("a" * 40, {"adapter_config.json": json.dumps(config).encode()})
    repository.revisions["a" * 40] = repository.revisions["lora"]
    repository.push({"?": 0, "low": 1, "high": 2})
    names = [f"{MODEL}@lora", f"{MODEL}+{MODEL}@lora"]
    assert printed_json(start_python(READ_NAMES, *names)) == [1, 2]
    assert printed_json(start_python(READ_NAMES, *names, HF_HUB_OFFLINE="1")) == [1, 2]
