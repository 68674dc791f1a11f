"""The requests to check, each under a name that stays the same when others are added."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.core.errors import RequestError, WorkbenchError
from workbench.core.files import display_name, read_text
from workbench.protocol.dialects import Conversion
from workbench.protocol.read import RequestLike, parse_requests, read_request
from workbench.protocol.request import ChatRequest

_SUFFIXES = (".json", ".jsonl")
_NAME_CHARS = 50


@dataclass(frozen=True)
class Case:
    """One request, as its file has it and in OpenAI's form."""

    name: str
    sent: RequestLike
    chat: ChatRequest
    conversion: Conversion | None


def case_files(location: str, snapshot: str) -> list[str]:
    """The file itself, or a folder's JSON files. The snapshot may lie among them."""
    folder = Path(location).expanduser()
    if not folder.is_dir():
        return [location]
    own = Path(snapshot).expanduser().resolve()
    files = sorted(path for path in folder.iterdir() if path.suffix in _SUFFIXES)
    return [str(path) for path in files if path.resolve() != own or _holds_requests(path)]


def read_cases(files: list[str], protocol: str | None, *, is_folder: bool) -> list[Case]:
    """Every request in the files. One that can't be read raises, so that none is passed over.

    A case is called by its `name`, or else by its file in a folder, or by its last user message.
    """
    cases = []
    uses: Counter[str] = Counter()
    for file in files:
        for case in _requests(file, protocol):
            name = case.name or (Path(file).stem if is_folder else _last_question(case.chat))
            uses[name] += 1
            while uses[name] > 1:
                name = f"{name} ({uses[name]})"
                uses[name] += 1
            cases.append(replace(case, name=name))
    if not cases:
        raise WorkbenchError("There are no cases. Give requests in .json or .jsonl files.")
    return cases


def _requests(file: str, protocol: str | None) -> Iterator[Case]:
    source = display_name(file)
    for number, sent in enumerate(parse_requests(read_text(file), source), 1):
        name = ""
        if isinstance(sent, dict) and isinstance(sent.get("name"), str):
            name = sent.pop("name")
        try:
            chat, conversion = read_request(sent, protocol)
        except RequestError as error:
            raise RequestError(f"{source}, case {number}: {error}") from error
        yield Case(name, sent, chat, conversion)


def _holds_requests(path: Path) -> bool:
    return '"schema_version"' not in read_text(path)[:200]


def _last_question(chat: ChatRequest) -> str:
    questions = [message for message in chat.messages if message["role"] == "user"]
    content = (questions or chat.messages)[-1].get("content")
    if isinstance(content, list):
        texts = [part.get("text", "") if isinstance(part, dict) else part for part in content]
        content = " ".join(map(str, texts))
    words = " ".join(str(content or "").split())
    return words[:_NAME_CHARS].rstrip() or "no text"
