"""The files that a flag or a model file names: where they are, and what they held."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from zombi_jax.io.files import digest_of_file

_Content = TypeVar("_Content")
_WORD = re.compile(r"""[^][{}()'"\\,:+*=\s]+""")  # of a call, or of a model in IQ-TREE's notation


@dataclass(frozen=True)
class NamedFiles:
    """The files that one model file names. Each is read once, so all chunks of a study see the same.

    Attributes:
        folder: Where a relative name starts from.
        contents: What has been read, by the name of the reader and that of the file.
    """

    folder: Path
    contents: dict[tuple[str, str], Any] = field(default_factory=dict)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Let `read_named` and `is_named_file` use these files within the block."""
        token = _IN_USE.set(self)
        try:
            yield
        finally:
            _IN_USE.reset(token)


_IN_USE: ContextVar[NamedFiles | None] = ContextVar("named_files", default=None)


def _path(name: str | PathLike[str]) -> Path:
    return (_IN_USE.get() or NamedFiles(Path())).folder / os.path.expanduser(name)  # noqa: PTH111


def read_named(reader: Callable[[Path], _Content], name: str | PathLike[str]) -> _Content:
    """What a reader makes of the file with this name. The caller must not change it."""
    files, key = _IN_USE.get() or NamedFiles(Path()), (reader.__name__, str(name))
    if key not in files.contents:
        files.contents[key] = reader(_path(name))
    return files.contents[key]


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # such as a name that is too long
        return False


def is_named_file(name: str) -> bool:
    """Whether there is a file with this name."""
    return read_named(_is_file, name)


def is_path(text: str) -> bool:
    """Whether text that may also be letters names a file: one that exists, or any with a point or a slash."""
    return any(sign in text for sign in "./\\") or is_named_file(text)


def file_or_text(value: object) -> object:
    """The path of the file that a value names, or else the value. Its digest is recorded."""
    if not isinstance(value, str) or not is_path(value):
        return value
    read_named(digest_of_file, value)
    return _path(value).absolute()


def full_path(name: str) -> str:
    """The absolute path of the file with this name or, if there is no such file, the name as it is."""
    return str(_path(name).resolve()) if is_named_file(name) else name


def with_paths_changed(change: Callable[[str], str], text: str) -> str:
    """Apply `change` to the text of a flag or, if that leaves it as it is, to each path within it.

    A path within a text, as in `mtREV24.dat+G4{1}`, stays if the new one could not be read in its place.
    """

    def one(found: re.Match[str]) -> str:
        return new if _WORD.fullmatch(new := change(found[0])) and {*"./"} & {*found[0]} else found[0]

    return whole if (whole := change(text)) != text else _WORD.sub(one, text)
