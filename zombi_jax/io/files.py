"""Files on disk: their digests, and safe writing, by which a file appears whole or not at all."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from hashlib import file_digest
from os import PathLike
from pathlib import Path

from zombi_jax.execution import true_or_false

DRAFT = ".unfinished-"  # starts the name of a file that is being written


def digest_of_file(path: Path) -> str:
    """The SHA-256 digest of a file's bytes."""
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def free_path(path: str | PathLike[str], overwrite: bool) -> Path:
    """Check that a file may be written at a path, and return the path with `~` expanded."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder; give the name of a file")
    if not true_or_false("overwrite", overwrite) and target.exists():
        raise FileExistsError(
            f"{target} exists; choose another name, or replace it "
            "with overwrite=True (--force on the command line)"
        )
    return target


@contextmanager
def written_whole(path: str | PathLike[str], overwrite: bool) -> Iterator[Path]:
    """Give the path of a temporary file, which replaces the one at `path` if the block raises no error."""
    target = free_path(path, overwrite)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f"{DRAFT}{secrets.token_hex(6)}")
    try:
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_safely(path: Path, data: bytes | memoryview) -> None:
    """Write a file, and replace the old one only once all the new bytes have reached the disk."""
    try:
        with written_whole(path, True) as draft, draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


def make_folders(path: Path) -> list[Path]:
    """Create a folder and its parents, and return those that are new, deepest first."""
    new = [folder for folder in (path, *path.parents) if not folder.exists()]
    path.mkdir(parents=True, exist_ok=True)
    return new


def remove_if_empty(folders: Iterable[Path]) -> None:
    """Remove those of the folders that are empty, in the order given."""
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def names_in(folder: Path) -> list[str]:
    """The names in a folder. There are none if it does not exist, or was just removed."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return os.listdir(folder)  # noqa: PTH208
    return []
