"""The manifest of a stored run: a JSON file that says what the run is, and which files hold its parts.

It is called `unfinished.json` while the run is being written, and `manifest.json` once all parts are there.
"""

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
# A part's name gives its first row, its numbers of rows and of bytes, and its checksum. In format version 1
# it has no checksum, and may have only the first row.
PART_NAME = re.compile(r"([0-9]+)(?:-([0-9]+)-([0-9]+)(?:-([0-9a-f]{8}))?)?\.parquet")
_NAMED_SPANS = 5  # how many ranges of rows a message lists


class Manifest(NamedTuple):
    """The description of a stored run.

    Attributes:
        origin: How the run was made.
        folder: The folder that holds its parts.
        count: How many replicates it has once it is finished.
        ids: The ids of its replicates, or None if they are not evenly spaced.
        inputs: The names of the runs that it needs and that are stored with it, such as its trees.
        recipe: What a call must match to continue the run, or None if none can.
        parts: Its parts in order. The list is empty while the run is unfinished.
    """

    origin: Origin
    folder: Path
    count: int  # type: ignore[assignment]
    ids: range | None
    inputs: list[str]
    recipe: dict[str, Any] | None
    parts: Sequence[StoredPart] = ()

    def named(self, spans: Sequence[range]) -> str:
        """Words that name some ranges of rows in a message, by their replicate ids if those are known."""
        ends = [(self.ids or range(self.count))[rows.start : rows.stop] for rows in spans[:_NAMED_SPANS]]
        words = [f"{x[0]:,} to {x[-1]:,}" if len(x) > 1 else f"{x[0]:,}" for x in ends if x]
        more = [f"{len(spans) - _NAMED_SPANS:,} more ranges"] * (len(spans) > _NAMED_SPANS)
        return f"{'replicates' if self.ids else 'rows'} {' and '.join(words + more)}"

    def input_folder(self, name: str) -> Path:
        """Where one of the run's inputs is stored. It is apart from the parts, so those read as one table."""
        if (of_version_1 := self.folder / name).is_dir():
            return of_version_1
        return self.folder.with_name(self.folder.name.replace("parts", "inputs")) / name

    def part(self, name: str, first: int, rows: int, size: int) -> StoredPart:
        """The part in the file `name`, which has `size` bytes and holds `rows` rows from row `first` on."""
        match, own = PART_NAME.fullmatch(name), range(first, first + rows)
        if not match:
            raise ValueError(f"{name!r} is not the name of a part")
        ids = self.ids and self.ids[own.start : own.stop]
        return StoredPart(self.folder / name, first, rows, size, self.named([own]), match[4], ids)

    def text(self) -> str:
        """The manifest as the JSON text of its file."""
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
            "device": origin.device,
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
    """The checksum of a manifest's other keys. It does not depend on the file's blanks and line ends."""
    return f"{zlib.crc32(json.dumps(content).encode()):08x}"


def read_manifest(path: Path) -> Manifest | None:
    """Read a manifest, finished or not. Returns None if there is no such file. A damaged one raises."""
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
    """Build a manifest from the parsed JSON, and check that its names, types and counts make sense."""
    entries, ids = content["parts"] if path.name == FINISHED else [], content["replicate_ids"]
    folder = entries[0]["file"].partition("/")[0] if path.name == FINISHED else content["folder"]
    if not FOLDER_NAME.fullmatch(folder):
        raise ValueError(f"{folder!r} is not the name of a part's folder")
    inputs = content.get("inputs", [])
    if odd := [name for name in inputs if not re.fullmatch("[a-z]+", name)]:
        raise ValueError(f"{odd[0]!r} is not the name of an input")
    manifest = Manifest(
        Origin(*(content[key] for key in ("level", "seed", "model", "versions", "layout")))._replace(
            device=content.get("device")
        ),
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
