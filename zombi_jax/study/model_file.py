"""A model file, and errors that point into it."""

import re
import tomllib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from zombi_jax.errors import LengthError, LimitError, ParameterError, nearest

Place = tuple[str, ...]  # the tables and the key that lead to a value
_MOST_BYTES = 2**24
_HEADER, _KEY = re.compile(r"\s*\[+([\w\s.\"'-]+)\]+\s*(?:#.*)?"), re.compile(r"([\w\s.\"'-]+)=.*")


def _dotted(text: str) -> Place:
    return tuple(word.strip().strip("\"'") for word in text.split("."))


def _lines(text: str) -> dict[Place, int]:
    """Where each table and key begins, which `tomllib` does not tell."""
    lines: dict[Place, int] = {}
    table: Place = ()
    for number, line in enumerate(text.split("\n"), 1):
        if match := _HEADER.fullmatch(line):
            lines.setdefault(table := _dotted(match[1]), number)
        elif match := _KEY.fullmatch(line):
            lines.setdefault(table + _dotted(match[1]), number)
    return lines


class Source:
    """`content` is what the file holds."""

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
        self._lines = _lines(text)

    def beside(self, name: Any) -> Path:
        """A file that it names."""
        if not isinstance(name, str):
            raise TypeError(f"it must be the name of a file, not {name!r:.80}")
        return self.path.parent / Path(name).expanduser()

    def where(self, place: Place) -> str:
        lines = (self._lines.get(place[:end]) for end in range(len(place), 0, -1))
        line = next((f", line {number}" for number in lines if number), "")
        return f"{self.path}{line}" + f", {'.'.join(place)}" * bool(place)

    @contextmanager
    def at(self, *place: str, keys: Collection[str] = ()) -> Iterator[None]:
        """Within it, errors are those of this place, or of the one of its `keys` that they are about."""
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

    def table(self, *place: str, keys: Collection[str] | None = None) -> dict[str, Any]:
        """The table at a place, which may have only some keys. One that is absent is empty."""
        found = self.content
        for name in place:
            found = found.get(name, {})
            if not isinstance(found, dict):
                raise ValueError(
                    f"{self.where(place)}: it must be a table, begun by a line [{'.'.join(place)}]"
                )
        for key in found if keys is not None else ():
            if key not in keys:  # type: ignore[operator]
                raise ValueError(f"{self.where((*place, key))}: {self._unknown(key, keys or (), place)}")
        return found

    def _unknown(self, key: str, keys: Collection[str], place: Place) -> str:
        if place and key in SETTINGS:
            return f"{key} is for the whole study, so it goes at the top of the file, before any table"
        return nearest(key, keys, "key")


SETTINGS = "replicates", "repeats", "seed", "on_limit", "table"


def _advice(text: str, message: str) -> str:
    if not (found := re.search(r"at line (\d+)", message)):
        return ""
    line = text.split("\n")[int(found[1]) - 1].strip()
    if re.search("[\u2018\u2019\u201c\u201d\u00a0]", line):
        return f"; {line!r:.100} has typographic quotes or blanks"
    hint = "Write numbers as 0.5, and put words and expressions in quotes" * ("twice" not in message)
    return f", in {line!r:.100}" + f". {hint}" * ("overwrite" not in message and bool(hint))
