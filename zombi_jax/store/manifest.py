"""`manifest.json` and `unfinished.json`: what a stored run is, and which files hold it."""

import json
import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from zombi_jax.errors import StoreError
from zombi_jax.io.parquet import StoredPart
from zombi_jax.store.origin import Origin

FINISHED, UNFINISHED = "manifest.json", "unfinished.json"
FORMAT = "zombi_jax"
FORMAT_VERSION = 2
# Files are read and deleted by these names, so they must not lead out of the run's folder.
FOLDER_NAME = re.compile(r"parts-[0-9a-f]+")
# The first row, the rows, the bytes and the checksum. Format version 1 has no checksum, and may lack more.
PART_NAME = re.compile(r"([0-9]+)(?:-([0-9]+)-([0-9]+)(?:-([0-9a-f]{8}))?)?\.parquet")
_NAMED_SPANS = 5


class Manifest(NamedTuple):
    """A run.

    Attributes:
        folder: Where its parts are.
        ids: Those of its `count` replicates, or None if they are not evenly spaced.
        inputs: The names of the runs that this one needs.
        recipe: What a command must match to go on with it, or None if none can.
        parts: Empty while it is unfinished.
    """

    origin: Origin
    folder: Path
    count: int  # type: ignore[assignment]
    ids: range | None
    inputs: list[str]
    recipe: dict[str, Any] | None
    parts: Sequence[StoredPart] = ()

    def named(self, spans: Sequence[range]) -> str:
        """Some rows in words, by their ids if those are known."""
        ends = [(self.ids or range(self.count))[rows.start : rows.stop] for rows in spans[:_NAMED_SPANS]]
        words = [f"{x[0]:,} to {x[-1]:,}" if len(x) > 1 else f"{x[0]:,}" for x in ends if x]
        more = [f"{len(spans) - _NAMED_SPANS:,} more stretches"] * (len(spans) > _NAMED_SPANS)
        return f"{'replicates' if self.ids else 'rows'} {' and '.join(words + more)}"

    def input_folder(self, name: str) -> Path:
        """Where one of its inputs is stored: apart from its parts, so that those alone are one table."""
        if (of_version_1 := self.folder / name).is_dir():
            return of_version_1
        return self.folder.with_name(self.folder.name.replace("parts", "inputs")) / name

    def part(self, name: str, first: int, rows: int, size: int) -> StoredPart:
        """One of its files."""
        match, own = PART_NAME.fullmatch(name), range(first, first + rows)
        if not match:
            raise ValueError(f"{name!r} is not the name of a part")
        ids = self.ids and self.ids[own.start : own.stop]
        return StoredPart(self.folder / name, first, rows, size, self.named([own]), match[4], ids)

    def text(self) -> str:
        origin, ids = self.origin, self.ids
        content = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "level": origin.level,
            "model": origin.model,
            "layout": origin.layout,
            "seed": origin.seed,
            "replicates": self.count,
            "replicate_ids": {"start": ids.start, "stop": ids.stop, "step": ids.step} if ids else None,
            "versions": {"pyarrow": pa.__version__} | origin.versions,
            "recipe": self.recipe,
            "inputs": self.inputs,
        }
        files = [
            {"file": f"{self.folder.name}/{part.path.name}", "rows": part.rows, "bytes": part.nbytes}
            for part in self.parts
        ]
        content |= {"parts": files} if files else {"folder": self.folder.name}
        return json.dumps(content | {"checksum": _checksum(content)}, indent=1)


def _checksum(content: dict[str, Any]) -> str:
    """That of a manifest's other keys. It owes nothing to the blanks and line ends of the file."""
    return f"{zlib.crc32(json.dumps(content).encode()):08x}"


def read_manifest(path: Path) -> Manifest | None:
    """Read either file, if it exists."""
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            content = json.loads(path.read_bytes())
            if content["format"] != FORMAT:
                raise ValueError(f"its format is {content['format']!r}")
            if (version := content["format_version"]) not in range(1, FORMAT_VERSION + 1):
                raise StoreError(
                    f"{path} has format version {version}, and this zombi_jax reads up to {FORMAT_VERSION}; "
                    "upgrade it"
                )
            manifest = _checked(path, content)
            if (version > 1 or "checksum" in content) and content.pop("checksum") != _checksum(content):
                raise ValueError("its checksum fails")
            return manifest
    except StoreError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise StoreError(f"{path} is damaged, or is not the manifest of a zombi_jax run: {reason}") from None
    return None


def _checked(path: Path, content: dict[str, Any]) -> Manifest:
    entries, ids = content["parts"] if path.name == FINISHED else [], content["replicate_ids"]
    folder = entries[0]["file"].partition("/")[0] if path.name == FINISHED else content["folder"]
    if not FOLDER_NAME.fullmatch(folder):
        raise ValueError(f"{folder!r} is not the name of a part's folder")
    inputs = content.get("inputs", [])
    if odd := [name for name in inputs if not re.fullmatch("[a-z]+", name)]:
        raise ValueError(f"{odd[0]!r} is not the name of an input")
    manifest = Manifest(
        Origin(*(content[key] for key in ("level", "seed", "model", "versions", "layout"))),
        path.parent / folder,
        content["replicates"],
        range(ids["start"], ids["stop"], ids["step"]) if ids else None,
        inputs,
        content.get("recipe"),
    )
    kinds = {"level": str, "seed": int, "model": dict, "versions": dict, "layout": dict, "replicates": int}
    if odd := [key for key, kind in kinds.items() if not isinstance(content[key], kind)]:
        raise ValueError(f"its {odd[0]} is of the wrong type")
    if ids and len(manifest.ids or ()) != manifest.count:
        raise ValueError("its ids are not as many as its replicates")
    parts, row = [], 0
    for entry in entries:
        name = entry["file"].removeprefix(f"{folder}/")
        parts.append(manifest.part(name, row, entry["rows"], entry["bytes"]))
        row += entry["rows"]
    if entries and row != manifest.count:
        raise ValueError("its parts do not add up to its replicates")
    return manifest._replace(parts=parts)
