"""Single files that appear whole or not at all."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path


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
    draft = target.with_name(f".unfinished-{secrets.token_hex(6)}")
    try:
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
