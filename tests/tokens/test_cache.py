"""Tokenizers that are kept between runs give transformers' results, without importing it."""

import copy
import json
import os
import pickle
import string
import subprocess
import sys

import pytest

import workbench as wb
from tests.support import GRANITE, SMOL, VLM, user
from tests.tokens.support import adding_bos, printed_json, start_python
from workbench.tokens import cache, load
from workbench.tokens.detached import detached
from workbench.tokens.load import as_vocabulary
from workbench.tokens.tokenizer_copy import TokenizerCopy

pytestmark = pytest.mark.model

T5 = "google/flan-t5-small"
TEXTS = [
    "",
    " ",
    " High  tide's at 06:45 ,\r\n\tÉté ｆｉ 潮 🌊 é\0",
    "long " * 9000,
    # Runs of one character can be split in ways that tie on score.
    *(char * length for char in string.printable for length in (5, 7, 10)),
]
MEMBERS = [
    "name",
    "added",
    "added_ids",
    "special",
    "special_tokens",
    "size",
    "bos_id",
    "eos_ids",
    "context_length",
    "adds_bos",
]


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    """The folder of an empty cache."""
    monkeypatch.setenv("WORKBENCH_CACHE_DIR", str(tmp_path / "cache"))
    yield cache.cache_folder()
    load._load.cache_clear()


@pytest.fixture
def folder(tokenizer, tmp_path):
    """SmolLM2's tokenizer, saved."""
    tokenizer.save_pretrained(tmp_path / "model")
    (tmp_path / "model/config.json").write_text('{"model_type": "llama"}')
    return tmp_path / "model"


def in_a_new_run(model, **options):
    """A model's vocabulary, with only the cache on disk to help."""
    load._load.cache_clear()
    return as_vocabulary(model, **options)


def from_cache(model):
    in_a_new_run(model)
    vocabulary = in_a_new_run(model)
    assert isinstance(vocabulary.in_use, TokenizerCopy)
    return vocabulary


def from_transformers(model):
    from transformers import AutoTokenizer

    return as_vocabulary(AutoTokenizer.from_pretrained(str(model)))


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text("utf-8")) | changes))


def assert_alike(ours, theirs):
    for member in MEMBERS:
        assert getattr(ours, member) == getattr(theirs, member), member
    every_id = range(theirs.size + 2)
    assert list(map(ours.token_bytes, every_id)) == list(map(theirs.token_bytes, every_id))
    markers = " x".join(theirs.added.values())
    for text in [*TEXTS, markers]:
        for adds in (False, True):
            ids, offsets = theirs.encode(text, add_special_tokens=adds)
            assert ours.encode(text, add_special_tokens=adds) == (ids, offsets), text
            assert ours.decode(ids) == theirs.decode(ids), text
    prompt = wb.render([user(markers)], "{{ messages[0].content }}")
    sanitized = wb.tokenize(prompt, ours, sanitize_control_tokens=True)
    assert sanitized == wb.tokenize(prompt, theirs, sanitize_control_tokens=True)


@pytest.mark.parametrize("model", [SMOL, GRANITE, VLM, T5])
def test_a_cached_tokenizer_equals_transformers(model, tmp_path):
    ours = from_cache(model)
    theirs = from_transformers(model)
    assert_alike(ours, theirs)

    theirs.tokenizer.save_pretrained(tmp_path / "saved")
    assert_alike(from_cache(tmp_path / "saved"), from_transformers(tmp_path / "saved"))


def test_settings_that_a_backend_does_not_save_or_should_not_apply(tokenizer, folder):
    changed = adding_bos(tokenizer)
    changed.backend_tokenizer.enable_truncation(4)
    changed.backend_tokenizer.enable_padding(length=32)
    changed.save_pretrained(folder)
    edit_json(folder / "tokenizer_config.json", split_special_tokens=True)
    assert_alike(from_cache(folder), from_transformers(folder))


def test_what_is_cached_is_what_transformers_built_not_the_models_file(folder):
    from tokenizers import Tokenizer

    edit_json(folder / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer")
    edit_json(folder / "tokenizer.json", normalizer={"type": "Lowercase"})
    ids, _ = from_cache(folder).encode("HIGH")
    assert ids == from_transformers(folder).encode("HIGH")[0]
    assert ids != Tokenizer.from_file(str(folder / "tokenizer.json")).encode("HIGH").ids


@pytest.mark.parametrize("model", [SMOL, T5])
def test_a_detached_vocabulary_is_exact_and_pickles_as_a_copy(model):
    theirs = from_transformers(model)
    unpickled = pickle.loads(pickle.dumps(detached(theirs)))
    assert isinstance(unpickled.in_use, TokenizerCopy)
    assert_alike(unpickled, theirs)

    cached = pickle.loads(pickle.dumps(detached(from_cache(model))))
    assert cached.encode("-------") == theirs.encode("-------")


def test_changes_to_the_tokenizer_that_a_user_is_handed_count(folder):
    from transformers import PreTrainedTokenizerBase

    vocabulary = from_cache(folder)
    size = vocabulary.size
    assert isinstance(vocabulary.tokenizer, PreTrainedTokenizerBase)
    vocabulary.tokenizer.add_tokens(["<tide>"])
    assert vocabulary.encode("<tide>")[0] == [size]
    assert vocabulary.token_text(size) == "<tide>"
    assert detached(vocabulary).encode("<tide>")[0] == [size]
    assert from_cache(folder).size == size


def test_the_tokenizer_of_a_relative_folder_loads_from_any_directory(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    vocabulary = from_cache(folder.name)
    monkeypatch.chdir(folder)
    assert vocabulary.tokenizer.encode("a") == [81]


def test_an_edited_folder_is_noticed_in_this_run_and_the_next(folder):
    assert from_cache(folder).special_tokens["eos_token"] == "<|im_end|>"
    config = folder / "tokenizer_config.json"
    before = config.stat()
    config.write_bytes(config.read_bytes().replace(b"<|im_end|>", b"<|im_fin|>"))
    os.utime(config, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert as_vocabulary(folder).special_tokens["eos_token"] == "<|im_fin|>"
    assert from_cache(folder).special_tokens["eos_token"] == "<|im_fin|>"


def test_new_weights_keep_the_entry_and_a_new_transformers_does_not(folder, monkeypatch):
    from_cache(folder)
    (folder / "model.safetensors").write_bytes(b"weights")
    assert isinstance(in_a_new_run(folder).in_use, TokenizerCopy)
    monkeypatch.setattr(cache, "_installed_version", lambda package: "99")
    assert not isinstance(in_a_new_run(folder).in_use, TokenizerCopy)


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b'"a":81', b'"a":82')],
    ids=["empty", "cut", "altered"],
)
def test_a_damaged_entry_is_replaced(folder, entries, damage):
    from_cache(folder)
    (entry,) = entries.iterdir()
    sound = entry.read_bytes()
    entry.write_bytes(damage(sound))
    assert in_a_new_run(folder).encode("a")[0] == [81]
    assert entry.read_bytes() == sound


def test_a_cache_that_cannot_be_written_is_done_without(folder, entries):
    entries.parent.write_text("A file is in the way.")
    assert in_a_new_run(folder).encode("a")[0] == [81]


@pytest.mark.parametrize(("limit", "value"), [("MOST_ENTRIES", 2), ("MOST_BYTES", 2500)])
def test_the_least_recently_used_entry_makes_room(entries, monkeypatch, limit, value):
    monkeypatch.setattr(cache, limit, value)
    cache.write("used", b"x" * 1000)
    cache.write("unused", b"x" * 1000)
    (entries / "notes.txt").write_text("Not ours.")
    for seconds, name in enumerate(["notes.txt", "used.tokenizer", "unused.tokenizer"]):
        os.utime(entries / name, (seconds, seconds))
    cache.read("used")
    cache.write("new", b"x" * 1000)
    assert {path.stem for path in entries.iterdir()} == {"used", "new", "notes"}


def test_a_class_with_no_backend_is_never_cached(tmp_path):
    from transformers import ByT5Tokenizer

    ByT5Tokenizer().save_pretrained(tmp_path / "bytes")
    for _ in range(2):
        vocabulary = in_a_new_run(tmp_path / "bytes")
        assert isinstance(vocabulary.in_use, ByT5Tokenizer)
        assert vocabulary.encode("a")[0] == [100]
        assert vocabulary.text_of(vocabulary.encode("a 🌊")[0]) == "a 🌊"


def test_a_class_that_decodes_in_python_is_never_cached(folder):
    edit_json(folder / "tokenizer_config.json", tokenizer_class="CodeGenTokenizer")
    for _ in range(2):
        assert type(in_a_new_run(folder).in_use).__name__ == "CodeGenTokenizer"


def test_a_tokenizer_that_encodes_in_python_is_not_detached(tokenizer):
    class Lowering(type(tokenizer)):
        """Encodes text in lower case."""

        def _encode_plus(self, text, **options):
            return super()._encode_plus(text.lower(), **options)

    lowering = copy.deepcopy(tokenizer)
    lowering.__class__ = Lowering
    assert detached(as_vocabulary(lowering)).encode("A")[0] == [81]


REMOTE_CODE = """from transformers import TokenizersBackend

class Lowering(TokenizersBackend):
    def _encode_plus(self, text, **options):
        return super()._encode_plus(text.lower(), **options)
"""


def test_remote_code_is_run_when_trusted_even_if_the_cache_has_an_entry(folder):
    (folder / "lowering.py").write_text(REMOTE_CODE)
    auto_map = {"AutoTokenizer": [None, "lowering.Lowering"]}
    edit_json(folder / "tokenizer_config.json", auto_map=auto_map)
    assert from_cache(folder).encode("A")[0] != [81]
    script = (
        "import sys, workbench as wb; "
        "print(wb.tokenize('A', sys.argv[1], trust_remote_code=True).ids)"
    )
    process = start_python(script, folder, HF_MODULES_CACHE=str(folder.parent / "modules"))
    assert printed_json(process) == [81]


FIRST_USE = """import json, sys
import workbench as wb

ids = wb.tokenize(wb.render([{"role": "user", "content": "a"}], sys.argv[1]), sys.argv[1]).ids
print(json.dumps({"ids": ids, "heavy": sorted({"torch", "transformers"} & set(sys.modules))}))
"""


def test_two_first_uses_at_once_import_neither_torch_nor_transformers(tokenizer, folder, entries):
    encoded = tokenizer.apply_chat_template([user("a")], add_generation_prompt=True)
    expected = {"ids": encoded["input_ids"], "heavy": []}
    processes = [start_python(FIRST_USE, folder) for _ in range(2)]
    assert [printed_json(process) for process in processes] == [expected, expected]
    assert len(list(entries.iterdir())) == 1
    assert isinstance(in_a_new_run(folder).in_use, TokenizerCopy)


START_UP = """import json, sys
from contextlib import redirect_stdout
from workbench.cli import main

request, model = "data/chat.json", sys.argv[1]
with redirect_stdout(sys.stderr):
    assert main(["tokens", request, "--model", model]) == 0
    assert main(["diff", request, model, model]) == 0
    assert main(["trace", request, "--model", model, "--no-generate"]) == 0
print(json.dumps(sorted({"torch", "transformers", "jsonschema", "gradio"} & set(sys.modules))))
"""


def test_commands_that_do_not_generate_import_nothing_slow():
    from_cache(GRANITE)
    assert printed_json(start_python(START_UP, GRANITE)) == []


AT_ONCE = """import sys, threading, time
from concurrent.futures import ThreadPoolExecutor
import workbench as wb
from workbench.tokens.load import as_vocabulary

cached, folder = sys.argv[1:]
importing = threading.Event()

def linger(event, _):
    if event == "import" and "transformers" in sys.modules and not importing.is_set():
        importing.set()
        time.sleep(1)

def trace_with_transformers():
    as_vocabulary(cached).tokenizer
    return wb.trace([{"role": "user", "content": "a"}], cached, generate=False)

sys.addaudithook(linger)
with ThreadPoolExecutor() as pool:
    first = pool.submit(trace_with_transformers)
    assert importing.wait(120)
    assert wb.tokenize("a", folder).ids == [81]
    assert 81 in first.result().tokens.ids
"""


def test_two_threads_may_load_the_first_tokenizer_at_once(tokenizer, folder, tmp_path):
    from_cache(folder)
    tokenizer.save_pretrained(tmp_path / "other")
    command = [sys.executable, "-c", AT_ONCE, folder, tmp_path / "other"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
