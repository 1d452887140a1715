"""Folders that a failed write takes away again, and that other writers may change meanwhile."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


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
