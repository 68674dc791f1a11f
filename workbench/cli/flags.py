"""The way in which a command declares its flags: each is an input, an output or a setting."""

from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Callable
from typing import Literal, NamedTuple, TypedDict, Unpack

Role = Literal["file", "model", "parser", "program", "output"]
"""What a flag's value names.

- "file": a file that is read, or `-` for standard input.
- "model": a model or a template, as a file, a folder or a Hub id.
- "parser": a parser, as `--parser` spells it.
- "program": a program that is started.
- "output": a file that is written.
"""


class FileFlag(NamedTuple):
    """A flag that names files. `name` is how the user knows it, and `dest` is its attribute."""

    name: str
    dest: str
    role: Role
    may_be_folder: bool = False


class Options(TypedDict, total=False):
    """The options of argparse's `add_argument` that the commands use."""

    action: str
    choices: tuple[str, ...]
    const: str
    default: object
    help: str
    metavar: str | tuple[str, ...]
    nargs: int | str
    required: bool
    type: Callable[[str], object]


class Flags:
    """The flags of one command.

    A flag can be added only by saying what it does with files. The parsed arguments list those
    that name any as `file_flags`, from which `check_outputs` knows what to protect.
    """

    def __init__(self, parser: ArgumentParser) -> None:
        self._parser = parser
        self._file_flags: list[FileFlag] = []
        parser.set_defaults(file_flags=self._file_flags)

    def input(self, *names: str, role: Role = "file", **options: Unpack[Options]) -> None:
        """Add a flag whose value names something that the command reads."""
        action = self._parser.add_argument(*names, **options)
        name = names[0]
        if not action.option_strings:
            name = str(action.metavar)
        self._file_flags.append(FileFlag(name, action.dest, role))

    def output(
        self, name: str, help: str, *, is_required: bool = False, may_be_folder: bool = False
    ) -> None:
        """Add a flag whose value is a file that the command writes."""
        action = self._parser.add_argument(name, metavar="FILE", help=help, required=is_required)
        self._file_flags.append(FileFlag(name, action.dest, "output", may_be_folder))

    def setting(self, name: str, **options: Unpack[Options]) -> None:
        """Add a flag whose value names no file."""
        self._parser.add_argument(name, **options)

    def number(self, name: str, help: str, default: int | None = None) -> None:
        """Add a flag whose value is a whole number."""
        self._parser.add_argument(name, type=int, default=default, metavar="N", help=help)

    def switch(self, name: str, help: str) -> None:
        """Add a flag that takes no value."""
        self._parser.add_argument(name, action="store_true", help=help)

    def yes_or_no(self, name: str, help: str) -> None:
        """Add `--name` and `--no-name`. With neither, the value is None."""
        self._parser.add_argument(name, action=BooleanOptionalAction, help=help)

    def modes(self, help_by_name: dict[str, str]) -> None:
        """Add switches of which at most one may be given."""
        group = self._parser.add_mutually_exclusive_group()
        for name, help in help_by_name.items():
            group.add_argument(name, action="store_true", help=help)
