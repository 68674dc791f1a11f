"""The template that TRL trains with in place of a model's own, under `assistant_only_loss`.

TRL keeps both in its package. They are read from there, since importing it takes seconds.
"""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from workbench.templates.template import Template

_TRAINING_SUFFIX = "_training"
_VERSION = re.compile(r"_v\d+\Z")


def is_trl_installed() -> bool:
    return _folder() is not None


def trl_training_template(template: Template) -> Template | None:
    """What the installed TRL swaps in for a template, or None if it has nothing for it."""
    path = _training_files().get(template.source.removesuffix("\n"))
    if path is None:
        return None
    return Template(path.read_text("utf-8"), name=f"TRL's {path.name}")


def _folder() -> Path | None:
    spec = find_spec("trl")
    if spec is None or spec.origin is None:
        return None
    return Path(spec.origin).with_name("chat_templates")


@cache
def _training_files() -> dict[str, Path]:
    """The file of the training template for each model's template, by the latter's text."""
    folder = _folder()
    files = {}
    for path in sorted(folder.glob("*.jinja")) if folder else ():
        # A version that changes nothing for training shares the first version's file.
        stems = (path.stem, _VERSION.sub("", path.stem))
        candidates = [path.with_stem(stem + _TRAINING_SUFFIX) for stem in stems]
        training = next(filter(Path.is_file, candidates), None)
        if training is not None:
            files[path.read_text("utf-8").removesuffix("\n")] = training
    return files
