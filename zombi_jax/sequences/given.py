"""What a user's own data give a simulation: the founding sequence, and the pattern of gaps."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from jaxtyping import Bool, Int

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.inputs.checks import first_failure
from zombi_jax.inputs.labels import some_names
from zombi_jax.inputs.traced import is_traced
from zombi_jax.io.alignments import records_of
from zombi_jax.io.named_files import is_path
from zombi_jax.sequences.phylograms import COPIES, TIPS
from zombi_jax.sequences.read import ObservedAlignment, matched_names, read_alignment, states_of, text_of
from zombi_jax.trees.newick import labels_of
from zombi_jax.trees.nodes import is_sample, nodes_of

_CELLS = 2**18  # that get their gaps at a time, so that the work stays in the cache


def _array(value: object) -> np.ndarray:
    """A copy of a value as an array, unless it is traced."""
    return cast(np.ndarray, value) if is_traced(value) else np.array(value)


def _is_file(root: object) -> bool:
    return isinstance(root, PathLike) or (isinstance(root, str) and is_path(root))


def _record(path: Path, name: str | None) -> tuple[str, str]:
    """The name and the letters of the only sequence in a file, or of the one with this name."""
    try:
        records = records_of(text_of(path), aligned=False)
        names = matched_names([written for written, _ in records], [] if name is None else [name])
        if name is None and len(records) != 1:
            raise ValueError(f"it has {len(records):,} sequences; choose one with root_name (--root-name)")
        if name is not None and names.count(name) != 1:
            raise ValueError(
                f"it has {names.count(name)} sequences named {name!r:.60} among {some_names(names)}"
            )
    except ValueError as error:
        raise ValueError(f"cannot read the root sequence in {path}: {error}") from None
    return records[0 if name is None else names.index(name)]


def checked_root(root: object, name: str | None, alphabet: Sequence[str]) -> Int[np.ndarray, " site"]:
    """The states of a founding sequence that is given as letters, as a file, or as an array of states."""
    if name is not None and not _is_file(root):
        raise ValueError("root_name chooses a sequence of a file, so root must be the path of one")
    if isinstance(root, str | PathLike):
        name, letters = _record(Path(root).expanduser(), name) if _is_file(root) else ("root", str(root))
        letters = "".join(letters.split())
        width = len(alphabet[0])
        if "-" not in "".join(alphabet):
            letters = letters.replace("-" * width, "")
        if not letters:
            raise ValueError("root has no letters")
        try:
            states = states_of([name], [letters], alphabet)[0]
        except ValueError as error:
            hint = "; nor is there a file of that name" * (not _is_file(root) and len(letters) < 40)
            raise ValueError(f"cannot read the root sequence: {error}{hint}") from None
        if (site := int(states.argmin())) >= 0 > states[site]:
            odd = letters[site * width : (site + 1) * width]
            raise ValueError(
                f"the root sequence has {odd!r} at site {site + 1:,}, which is not one definite state"
            )
        return states.astype(np.int32)
    states = _array(root)
    if states.ndim != 1 or states.dtype.kind not in "iu" or not states.size:
        raise TypeError(f"root must be letters, a FASTA file or a flat array of states, not {root!r:.80}")
    if first_failure(((states >= 0) & (states < len(alphabet))).all()):
        raise ValueError(f"the states of root must be from 0 to {len(alphabet) - 1}")
    return states.astype(np.int32)


class Gaps(NamedTuple):
    """A pattern of gaps.

    Attributes:
        missing: Which cells are gaps.
        names: The name of each sequence, or None if they are the extant tips in order.
    """

    missing: Bool[np.ndarray, "sequence site"]
    names: tuple[str, ...] | None

    def rows_for(self, tips: list[str]) -> Int[np.ndarray, " tip"]:
        """The row of the pattern that belongs to each of some names."""
        assert self.names is not None
        places: dict[str, int] = {}
        for place, name in enumerate(matched_names(list(self.names), tips)):
            if places.setdefault(name, place) != place:
                raise ValueError(f"the alignment of gaps has {name!r:.60} more than once")
        if lacking := [tip for tip in tips if tip not in places]:
            raise ValueError(
                f"the alignment of gaps lacks the tips {some_names(lacking)}; it has {some_names(self.names)}"
            )
        return np.array([places[tip] for tip in tips], np.int64)

    def check_count(self, tips: Int[np.ndarray, "..."]) -> None:
        """Check that a pattern without names has a row for each tip. A flagged tree has no tips."""
        if first_failure(((tips == len(self.missing)) | (tips == 0)).all()):
            found = tips[(tips != len(self.missing)) & (tips > 0)].flat[0]
            raise ValueError(f"gaps has {len(self.missing):,} rows, but a tree has {found:,} extant tips")

    def rows_by_node(self, trees: Part) -> Table:
        """For some species trees, the `row` of the pattern for each extant tip, and -1 for other nodes."""
        nodes = nodes_of(trees)
        is_tip, rows = is_sample(nodes.fate), np.zeros(len(nodes.fate), np.int64)
        tips = Table(offsets_of(is_tip)[nodes.offsets], {})
        if self.names is None:
            self.check_count(tips.counts)
            rows[is_tip] = tips.places
        else:
            labels = labels_of(trees, nodes).filter(is_tip).dictionary_encode()
            rows[is_tip] = self.rows_for(labels.dictionary.to_pylist())[labels.indices.to_numpy()]
        return Table(nodes.offsets, {"row": np.where(is_tip, rows, -1)})

    def copy_to(self, tables: dict[str, Table], rows: Table, trees: Int[np.ndarray, " replicate"]) -> None:
        """Put the gaps into the tips of a chunk's tables, given `rows_by_node` and each replicate's tree."""
        tips, copies = tables[TIPS], tables.get(COPIES)
        if copies is None:
            own = rows.only(rows["row"] >= 0).take(trees[tips.counts > 0])["row"]
        else:
            own = rows["row"][
                (copies.spread(rows.offsets[trees]) + copies["lineage"])[is_sample(copies["fate"])]
            ]
        states, masks, step = (
            tips["states"],
            -self.missing.astype(np.int8),
            1 + _CELLS // self.missing.shape[1],
        )
        for first in range(0, len(own), step):
            states[first : first + step] |= masks[own[first : first + step]]


def checked_gaps(gaps: object, alphabet: Sequence[str]) -> Gaps:
    """The pattern of an alignment in a file or from `read_alignment`, or of an array that is true at gaps."""
    if isinstance(gaps, str | PathLike):
        gaps = read_alignment(gaps, alphabet)
    if isinstance(gaps, ObservedAlignment):
        if len(gaps.alphabet[0]) != len(alphabet[0]):
            raise ValueError(
                "the alignment of gaps has sites of other widths than the model's; read it with that"
            )
        return Gaps(gaps.states < 0, tuple(gaps.tip_names))
    missing = _array(gaps)
    if missing.ndim != 2 or missing.dtype != bool or not missing.size:
        raise TypeError(
            f"gaps must be an alignment, its file, or a 2-D array of True and False, not {gaps!r:.80}"
        )
    return Gaps(missing, None)
