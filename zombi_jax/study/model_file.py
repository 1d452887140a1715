"""Reads the TOML of a model file, and makes errors say at which line and key they arose."""

import re
import tomllib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from zombi_jax.errors import LengthError, LimitError, ParameterError, nearest
from zombi_jax.io.named_files import NamedFiles

# Where a value stands in the file: the tables and the key that lead to it, as in ("traits", "size", "rate").
Place = tuple[str, ...]
# A value as the file has it: text, a number, a truth value, a date, or a list or a table of those.
TomlValue: TypeAlias = Any
# The keys that hold for the whole study. They stand at the top of the file.
SETTINGS = "replicates", "repeats", "seed", "on_limit", "table"
_MOST_BYTES = 2**24
_NAME = r"""(?:[\w\s.-]|"[^"]*"|'[^']*')+"""  # of a table or a key, with points between its parts
_HEADER, _KEY = re.compile(rf"\s*\[+({_NAME})\]+\s*(?:#.*)?"), re.compile(rf"({_NAME})=.*")


def _dotted(text: str) -> Place:
    """The parts of a dotted name such as `traits."size"`."""
    return tuple("".join(part) for part in re.findall(r""""([^"]*)"|'([^']*)'|([\w-]+)""", text))


def _lines(text: str) -> dict[Place, int]:
    """The number of the line at which each table and key begins, which `tomllib` does not tell."""
    lines: dict[Place, int] = {}
    table: Place = ()
    for number, line in enumerate(text.split("\n"), 1):
        if match := _HEADER.fullmatch(line):
            lines.setdefault(table := _dotted(match[1]), number)
        elif match := _KEY.fullmatch(line):
            lines.setdefault(table + _dotted(match[1]), number)
    return lines


class ModelFile:
    """A model file that has been read as TOML.

    Attributes:
        path: Where it is.
        content: Its tables and keys, as nested dicts.
        named_files: The files that its entries have named so far, other than those of trees and tables.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        if self.path.stat().st_size > _MOST_BYTES:
            raise ValueError(f"{path} is too large for a model file; put many values into a table")
        try:
            text = self.path.read_text(encoding="utf-8-sig")
            self.content = tomllib.loads(text)
        except UnicodeError:
            raise ValueError(f"{path} is not UTF-8 text; save it as that") from None
        except RecursionError:
            raise ValueError(f"{path} is nested too deeply") from None
        except tomllib.TOMLDecodeError as error:
            raise ValueError(f"{path} is not valid TOML: {error}{_advice(text, str(error))}") from None
        self._lines, self.named_files = _lines(text), NamedFiles(self.path.parent)

    def path_of(self, name: TomlValue) -> Path:
        """The path of a file that it names. A relative name starts from the model file's own folder."""
        if not isinstance(name, str):
            raise TypeError(f"it must be the name of a file, not {name!r:.80}")
        return self.path.parent / Path(name).expanduser()

    def where(self, place: Place) -> str:
        """A place as the start of an error message, such as "model.toml, line 4, genomes.loss"."""
        lines = (self._lines.get(place[:end]) for end in range(len(place), 0, -1))
        line = next((f", line {number}" for number in lines if number), "")
        return f"{self.path}{line}" + f", {'.'.join(place)}" * bool(place)

    @contextmanager
    def at(self, *place: str, keys: Collection[str] = ()) -> Iterator[None]:
        """Put the file, the line and the key of a place before the message of any error from the block.

        Args:
            keys: If the place is a table, its keys. An error that is about one of them gets that key's line.
        """
        try:
            yield
        except (ValueError, TypeError, OSError, LimitError) as error:
            if (message := str(error)).startswith(str(self.path)):
                raise
            about = f"{error.parameter or ''} " if isinstance(error, ParameterError) else ""
            named = [word for word in re.findall(r"\w+", about + message) if word in keys]
            if isinstance(error, LengthError):
                message = (
                    f"a list stands where one number is needed; let values take turns with [grid] ({error})"
                )
            kind = LimitError if isinstance(error, LimitError) else ValueError
            raise kind(f"{self.where((*place, *named[:1]))}: {message}") from None

    def table(self, *place: str, keys: Collection[str] | None = None) -> dict[str, TomlValue]:
        """The table at a place, which is empty if the file lacks it. With `keys`, others are refused."""
        found = self.content
        for name in place:
            found = found.get(name, {})
            if not isinstance(found, dict):
                raise ValueError(
                    f"{self.where(place)}: it must be a table, begun by a line [{'.'.join(place)}]"
                )
        if keys is not None and (odd := [key for key in found if key not in keys]):
            raise ValueError(f"{self.where((*place, odd[0]))}: {self._unknown(odd[0], keys, place)}")
        return found

    def _unknown(self, key: str, keys: Collection[str], place: Place) -> str:
        if place and key in SETTINGS:
            return f"{key} is for the whole study, so it goes at the top of the file, before any table"
        return nearest(key, keys, "key")


def _advice(text: str, message: str) -> str:
    """What to add to a `message` of `tomllib`: the line that it could not read, and the likely mistake."""
    if not (found := re.search(r"at line (\d+)", message)):
        return ""
    line = text.split("\n")[int(found[1]) - 1].strip()
    if re.search("[\u2018\u2019\u201c\u201d\u00a0]", line):
        return f"; {line!r:.100} has typographic quotes or blanks"
    hint = "Write numbers as 0.5, and put words and expressions in quotes" * ("twice" not in message)
    return f", in {line!r:.100}" + f". {hint}" * ("overwrite" not in message and bool(hint))
