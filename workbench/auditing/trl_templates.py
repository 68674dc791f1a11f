"""The template that TRL trains with in place of a model's own, under `assistant_only_loss`.

TRL keeps both in its package. They are read from there, since importing it takes seconds.
"""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from workbench.templates.template import Template

# A template's replacement is named after it, unless TRL's code has it share another's.
_SWAP_IN_CODE = re.compile(r"== (\w+)_chat_template:\s+return (\w+_training)_chat_template")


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
    if folder is None or not folder.is_dir():
        return {}
    code = folder.with_name("chat_template_utils.py")
    stems = dict(_SWAP_IN_CODE.findall(code.read_text("utf-8"))) if code.is_file() else {}
    files = {}
    for path in folder.glob("*.jinja"):
        training = path.with_stem(stems.get(path.stem, f"{path.stem}_training"))
        if training.is_file():
            files[path.read_text("utf-8").removesuffix("\n")] = training
    return files
