"""`manifest.json`: how a stored run was made, and which files hold it."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from zombi_jax.errors import StoreError
from zombi_jax.io.parquet import StoredPart
from zombi_jax.results.ensemble import Origin

NAME = "manifest.json"
FORMAT = "zombi_jax"
FORMAT_VERSION = 1
# Files are read and deleted by these names, so they must not lead out of the run's folder.
_PART_NAME = re.compile(r"parts-[0-9a-f]+/[0-9]+\.parquet")


class Manifest(NamedTuple):
    """`inputs` are the folders of the runs that this one needs, by name. They lie beside its parts."""

    origin: Origin
    parts: list[StoredPart]
    inputs: dict[str, Path]


def manifest_text(origin: Origin, parts: Sequence[StoredPart], ids: range | None, inputs: list[str]) -> str:
    """The manifest of a run. `ids` is None if its replicate ids are not evenly spaced."""
    content = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "level": origin.level,
        "model": origin.model,
        "layout": origin.layout,
        "seed": origin.seed,
        "replicates": sum(map(len, parts)),
        "replicate_ids": {"start": ids.start, "stop": ids.stop, "step": ids.step} if ids else None,
        "versions": {"pyarrow": pa.__version__} | origin.versions,
        "inputs": inputs,
        "parts": [
            {"file": f"{part.path.parent.name}/{part.path.name}", "rows": part.rows, "bytes": part.nbytes}
            for part in parts
        ],
    }
    return json.dumps(content, indent=1) + "\n"


def read_manifest(directory: Path) -> Manifest:
    """Read the manifest in a folder."""
    path = directory / NAME
    try:
        content = json.loads(path.read_bytes())
        if content["format"] != FORMAT:
            raise ValueError(f"its format is {content['format']!r}")
        version = content["format_version"]
        if version == FORMAT_VERSION:
            parts = [_part(directory, **entry) for entry in content["parts"]]
            if not parts or sum(map(len, parts)) != content["replicates"]:
                raise ValueError("its parts do not add up to its replicates")
            inputs = {name: _input(parts[0].path.parent, name) for name in content.get("inputs", [])}
            return Manifest(Origin(*(content[field] for field in Origin._fields)), parts, inputs)
    except (ValueError, KeyError, TypeError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise StoreError(f"{path} is damaged, or is not the manifest of a zombi_jax run: {reason}") from None
    raise StoreError(
        f"{path} has format version {version}, and this zombi_jax reads {FORMAT_VERSION}; upgrade it"
    )


def _input(folder: Path, name: str) -> Path:
    if not re.fullmatch("[a-z]+", name):
        raise ValueError(f"{name!r} is not the name of an input")
    return folder / name


def _part(directory: Path, file: str, rows: int, bytes: int) -> StoredPart:
    if not _PART_NAME.fullmatch(file):
        raise ValueError(f"{file!r} is not the name of a part")
    return StoredPart(directory / file, rows, bytes)
