"""Files that appear whole or not at all, and folders that a failed write takes away again."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path

DRAFT = ".unfinished-"  # starts the name of a file that is being written


def free_path(path: str | PathLike[str], overwrite: bool) -> Path:
    """A path that a file may be written to."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder; give the name of a file")
    if target.exists() and not overwrite:
        raise FileExistsError(
            f"{target} exists; choose another name, or replace it "
            "with overwrite=True (--force on the command line)"
        )
    return target


@contextmanager
def written_whole(path: str | PathLike[str], overwrite: bool) -> Iterator[Path]:
    """Gives a draft to write, which takes the file's place if no error is raised."""
    target = free_path(path, overwrite)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f"{DRAFT}{secrets.token_hex(6)}")
    try:
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_safely(path: Path, data: bytes | memoryview) -> None:
    """Replace a file, once all of the new one is on the disk."""
    try:
        with written_whole(path, True) as draft, draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


def make_folders(path: Path) -> list[Path]:
    """Create a folder and its parents. Gives those that are new, deepest first."""
    new = [folder for folder in (path, *path.parents) if not folder.exists()]
    path.mkdir(parents=True, exist_ok=True)
    return new


def remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def names_in(folder: Path) -> list[str]:
    """The names in a folder. There are none if it does not exist, or was just removed."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return os.listdir(folder)  # noqa: PTH208
    return []
