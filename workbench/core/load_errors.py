"""Why a model can't be loaded: the Hub client's and transformers' errors, as a cause and a fix."""

import re

from workbench.core.errors import ModelError

_UNREACHABLE = frozenset(
    {"LocalEntryNotFoundError", "OfflineModeIsEnabled", "TransportError", "ConnectionError"}
)
_REASON_CHARS = 300
_LONGEST_SENTENCE_CHARS = 1000
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)\s+")

# The ways in which Python and transformers name the packages that they lack.
_NAMES = r"([\w.-]+(?:, [\w.-]+)*)"
_MISSING_PACKAGES = (
    re.compile(r"requires the ([\w-]+) (?:library|package|module),? but it was not found"),
    re.compile(rf"packages that were not found in your environment: {_NAMES}"),
    re.compile(rf"Missing optional dependencies: {_NAMES}"),
    re.compile(r"`?([\w-]+)`? is required to read"),
    re.compile(r"You need to have (\w+) or \w+ installed"),
    re.compile(r"No module named '(?!transformers)(\w+)'"),
)
_INSTALL_COMMAND = re.compile(r"`(pip install [^`]+)`")
_PACKAGE_OF_MODULE = {
    "pil": "pillow",
    "pytorch": "torch",
    "pyav": "av",
    "cv2": "opencv-python",
    "opencv": "opencv-python",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
    "google": "protobuf",
}

_BAD_FILE_ERRORS = frozenset({"JSONDecodeError", "SafetensorError", "UnpicklingError"})
_BAD_FILE_WORDS = re.compile(
    r"no file named|does not appear to have (a )?files? named|not a valid JSON file"
    r"|Should have a `model_type` key"
)


def explain_failure(model: str, error: BaseException) -> ModelError:
    """The error to show for one that loading a part of `model` raised.

    The model's files are blamed only if the error says that one is missing or damaged.
    """
    if isinstance(error, ModelError):
        return error
    kinds = kinds_of(error)
    if "GatedRepoError" in kinds:
        return ModelError(
            f"{model} is gated. Accept its terms on its Hub page, then run `hf auth login`."
        )
    if "RevisionNotFoundError" in kinds:
        return unknown_revision(model)
    if "RepositoryNotFoundError" in kinds or is_refusal(error):
        return ModelError(
            f"Model {model!r} was not found: it is no folder here, and the Hub does not offer it. "
            "Check the spelling; for a private model, run `hf auth login`."
        )
    if is_unreachable(error):
        return ModelError(
            f"{model} is not in the cache, and the Hub cannot be reached. "
            "Check the network, HF_ENDPOINT and HF_HUB_OFFLINE, or give a local folder."
        )
    packages = _missing_packages(error)
    if packages:
        return missing_packages(model, packages)
    if "trust_remote_code=True" in str(error):
        return ModelError(
            f"{model} runs its own Python code. If you trust it, pass --trust-remote-code."
        )
    return ModelError(f"Cannot load {model}: {_reason(error)} {_advice(error)}".rstrip())


def unknown_revision(model: str) -> ModelError:
    """The error for a Hub id whose revision does not exist."""
    repository, _, revision = model.partition("@")
    return ModelError(
        f"{repository} has no revision {revision!r}. "
        "After the @, give a branch, a tag or a commit that its Hub page lists."
    )


def missing_packages(model: str, packages: list[str]) -> ModelError:
    """The error for a model that needs packages which are not installed."""
    verb = "is" if len(packages) == 1 else "are"
    return ModelError(
        f"Loading {model} needs {' and '.join(packages)}, which {verb} not installed. "
        f"Run `pip install {' '.join(packages)}`."
    )


def is_unreachable(error: BaseException) -> bool:
    """Whether an error means that the Hub gave no answer."""
    return not _UNREACHABLE.isdisjoint(kinds_of(error))


def is_refusal(error: BaseException) -> bool:
    """Whether the Hub answered that it does not offer something."""
    if "RemoteEntryNotFoundError" in kinds_of(error):  # The model is there, but lacks a file.
        return False
    responses = [getattr(cause, "response", None) for cause in _causes_of(error)]
    return any(getattr(response, "status_code", None) in (401, 403, 404) for response in responses)


def kinds_of(error: BaseException) -> set[str]:
    """The names of the classes, and base classes, of an error and its causes."""
    kinds: set[str] = set()
    for cause in _causes_of(error):
        kinds.update(kind.__name__ for kind in type(cause).__mro__)
    return kinds


def _causes_of(error: BaseException) -> list[BaseException]:
    """An error, and those that led to it."""
    causes: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in causes:
        causes.append(cause)
        cause = cause.__cause__ or cause.__context__
    return causes


def _missing_packages(error: BaseException) -> list[str]:
    """The packages that an error or its causes say are missing, as pip knows them."""
    for cause in _causes_of(error):
        text = " ".join(str(cause).split())
        for pattern in _MISSING_PACKAGES:
            listed = ", ".join(pattern.findall(text))
            if listed:
                modules = [name.rstrip(".").lower() for name in listed.split(", ")]
                packages = [_PACKAGE_OF_MODULE.get(module, module) for module in modules]
                return list(dict.fromkeys(package.replace("_", "-") for package in packages))
    return []


def _reason(error: BaseException) -> str:
    """What an error says. A failed import also gives its first cause, which transformers hides."""
    reason = first_sentences(error)
    first_cause = _causes_of(error)[-1]
    if isinstance(error, ImportError) and first_cause is not error:
        reason += f" The cause: {first_sentences(first_cause)}"
    return reason


def first_sentences(error: BaseException) -> str:
    """The whole sentences with which an error begins."""
    paragraph = str(error).strip().partition("\n\n")[0]
    first, *others = _SENTENCE_END.split(" ".join(paragraph.split()))
    if isinstance(error, LookupError) or not first:  # Its text is only a key.
        first = f"{type(error).__name__} {first}".rstrip()
    if len(first) > _LONGEST_SENTENCE_CHARS:  # It lists every model class, or every tensor.
        return first[:_REASON_CHARS].rpartition(" ")[0] + " […]."
    text = first
    for sentence in others:
        if len(text) + len(sentence) > _REASON_CHARS:
            break
        text += f" {sentence}"
    if text.endswith((".", "!", "?")):
        return text
    return text.rstrip(":,;") + "."


def _advice(error: BaseException) -> str:
    """What to do, as far as the error shows it."""
    command = _INSTALL_COMMAND.search(str(error))
    if command and command[0] in _reason(error):
        return ""
    if command:
        return f"Try `{command[1]}`."
    if isinstance(error, ImportError):
        return "Check that the installed packages fit together, with `pip check`."
    if kinds_of(error) & _BAD_FILE_ERRORS or _BAD_FILE_WORDS.search(str(error)):
        return "Check that it is a complete model in transformers' format."
    return ""
