"""`write_phyddle`, which streams encoded trees and their labels to the HDF5 file that phyddle trains on.

A *label* is phyddle's word for a parameter that the network learns to estimate.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from zombi_jax.encode.auxiliary import WithAuxiliary, auxiliary_names
from zombi_jax.encode.tensor import Encoder
from zombi_jax.encode.vectors import column_count, encoder_for, fill_slots, refuse_serial, refuse_wide
from zombi_jax.engine.chunks import in_order
from zombi_jax.errors import Status
from zombi_jax.execution import whole_number
from zombi_jax.fixed_tree.result import OnTrees
from zombi_jax.inputs.checks import real_array
from zombi_jax.io.files import written_whole
from zombi_jax.results.ensemble import Ensemble
from zombi_jax.species.result import SpeciesTrees
from zombi_jax.species.sampling import sampled_trees
from zombi_jax.stats.apply import FixedShapes, TreeChunk, TreeResults, chunks_of, ensemble_of
from zombi_jax.trees.nodes import GIVEN

if TYPE_CHECKING:
    import h5py

Labels = Mapping[str, ArrayLike]
Rows = dict[str, np.ndarray]  # arrays with the same number of rows, by the name of their dataset
_BLOCK_BYTES = 2**20  # the most that HDF5 keeps in its cache while reading


def _blocks(pieces: Iterable[Rows], size: int) -> Iterator[Rows]:
    """Regroup the rows into blocks of `size`. The last block has what is left."""
    held: Rows = {}
    for piece in pieces:
        held = {name: np.concatenate([held[name], x]) for name, x in piece.items()} if held else piece
        count = len(next(iter(held.values())))
        for start in range(0, count - size + 1, size):
            yield {name: x[start : start + size] for name, x in held.items()}
        held = {name: x[count - count % size :] for name, x in held.items()} if count % size else {}
    if held:
        yield held


def _deflated(block: np.ndarray, size: int) -> bytes:
    """A block padded to `size` rows and compressed. Doing that outside HDF5 lets threads share the work."""
    # Digits of floats hardly repeat. Looking only for runs, such as the padding, is much faster.
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    padding = bytes((size - len(block)) * block[:1].nbytes)
    return packer.compress(block.tobytes()) + packer.compress(padding) + packer.flush()


def stream_rows(file: "h5py.File", like: Rows, pieces: Iterable[Rows]) -> int:
    """Write rows to new datasets with the types and columns of `like`, and return how many there were."""
    row_bytes = max(x.itemsize * int(np.prod(x.shape[1:])) for x in like.values())
    size, written = max(1, _BLOCK_BYTES // row_bytes), 0
    datasets = {
        name: file.create_dataset(
            name,
            (0, *x.shape[1:]),
            x.dtype,
            maxshape=(None, *(x.shape[1:])),
            chunks=(size, *x.shape[1:]),
            compression="gzip",
        )
        for name, x in like.items()
    }

    def pack(block: Rows) -> tuple[int, dict[str, bytes]]:
        return len(next(iter(block.values()))), {name: _deflated(x, size) for name, x in block.items()}

    for count, packed in in_order(pack, _blocks(pieces, size)):
        for name, dataset in datasets.items():
            dataset.id.set_extent((written + count, *like[name].shape[1:]))
            dataset.id.write_direct_chunk((written, 0)[: like[name].ndim], packed[name])
        written += count
    return written


_FEWEST_TIPS = 3  # with fewer, some auxiliary columns are undefined
_NAME_BYTES = 64
_CHUNK_BYTES = 2**24  # the size of the tensor of one chunk of trees


@dataclass(frozen=True)
class _Layout:
    """The columns of a file, in which all its batches must agree.

    Attributes:
        columns: The number of columns in the tensor.
        labels: The names of the labels to estimate.
        known: The names of the labels that go into the auxiliary data.
    """

    encoder: Encoder
    columns: int
    labels: tuple[str, ...]
    known: tuple[str, ...]

    def names(self) -> dict[str, list[str]]:
        """The names of the columns, by the dataset that holds those names."""
        kind = self.encoder.kind
        states = self.columns - self.encoder.tree_columns if kind and kind.states else 0
        return {"aux_data_names": [*auxiliary_names(states), *self.known], "label_names": list(self.labels)}

    def like(self) -> Rows:
        """Each dataset as an array without rows, which shows its type and its width."""
        aux, labels = map(len, self.names().values())
        widths = {"phy_data": self.encoder.width * self.columns, "aux_data": aux, "labels": labels}
        floats = {name: np.zeros((0, width), np.float32) for name, width in widths.items() if width}
        return {"idx": np.zeros(0, np.int64)} | floats


def _batches(data: Any, labels: Labels | None) -> Iterator[tuple[TreeResults, Labels]]:
    """The arguments of `write_phyddle` as pairs of an ensemble and its labels, even if there is only one."""
    if type(data).__module__.startswith("zombi_jax.") or not isinstance(data, Iterable):
        data = [(data, {} if labels is None else labels)]
    elif labels is not None:
        raise TypeError("with several batches, give each its own labels, as pairs (ensemble, labels)")
    for batch in data:
        if not isinstance(batch, tuple | list) or len(batch) != 2:
            raise TypeError(f"a batch must be a pair (ensemble, labels), not {batch!r:.80}")
        if isinstance(batch[0], FixedShapes):
            raise TypeError("write_phyddle takes ensembles, not results in fixed shapes")
        yield batch[0], batch[1]


def _checked_labels(labels: Labels, known: Sequence[str], count: int) -> dict[str, np.ndarray]:
    if not isinstance(labels, Mapping):
        raise TypeError(f"labels must be a dict from name to values, not {labels!r:.80}")
    if absent := [name for name in known if name not in labels]:
        raise ValueError(f"known names {absent[0]!r}, which is not among the labels")
    columns = {}
    for name, values in labels.items():
        if not isinstance(name, str) or not 0 < len(name.encode()) <= _NAME_BYTES:
            raise ValueError(
                f"the name of a label must be text of 1 to {_NAME_BYTES} bytes, not {name!r:.80}"
            )
        column = real_array(f"the label {name!r}", values) if count else np.zeros(0)
        if column.shape not in ((), (count,)):
            raise ValueError(
                f"the label {name!r} has shape {column.shape}, but there are {count:,} replicates"
            )
        if (odd := np.flatnonzero(~(abs(column) <= np.finfo(np.float32).max))).size:
            raise ValueError(f"the label {name!r} must be a finite float32, but is not in row {odd[0]:,}")
        columns[name] = np.broadcast_to(column, count)
    return columns


def _kept_rows(chunk: TreeChunk, n_tips: np.ndarray, min_tips: int | None) -> np.ndarray:
    """Which trees of a chunk have `min_tips`.

    A flagged one is refused, and without `min_tips` a small one.
    """
    ids, status = chunk.part.columns["replicate"], chunk.part.columns["status"]
    if (flagged := np.flatnonzero(status)).size:
        raise ValueError(
            f"replicate {ids[flagged[0]]} was stopped by {Status(status[flagged[0]]).name}; "
            "leaving it out would bias the training set, so simulate it with a higher limit"
        )
    kept = n_tips >= (min_tips or _FEWEST_TIPS)
    if min_tips is None and not kept.all():
        raise ValueError(
            f"replicate {ids[kept.argmin()]} has {n_tips[kept.argmin()]} tips, but phyddle's statistics need "
            f"{_FEWEST_TIPS}; simulate with min_extant or min_samples, or leave small trees out with min_tips"
        )
    return kept


def _observed(chunk: TreeChunk) -> Iterator[TreeChunk]:
    """The chunk with its fossils as tips. That makes the trees larger, so it may become several."""
    trees = chunk.part
    if isinstance(chunk.ensemble, OnTrees):
        trees = chunk.ensemble.trees_with(np.unique(trees.columns["tree"]))
    if GIVEN in trees.tables and trees.columns["extinction"].any():
        raise ValueError(
            'the trees were read with extinct tips, which "cblv" would leave out; if those are samples or '
            'fossils, read the trees with ragged="sampled"'
        )
    if "fossils" not in trees.tables or not trees.tables["fossils"].size:
        yield chunk
    elif not isinstance(chunk.ensemble, SpeciesTrees):
        raise ValueError(
            "the trees have fossils, at which the trait has no values; simulate it on trees.sampled(), or "
            "together with the trees by lineages.simulate"
        )
    else:
        for own in chunks_of(SpeciesTrees([sampled_trees(trees)], chunk.ensemble.origin)):
            yield replace(
                own, rows=slice(chunk.rows.start + own.rows.start, chunk.rows.start + own.rows.stop)
            )


def _rows(layout: _Layout, chunk: TreeChunk, labels: Rows, seed: int | None, min_tips: int | None) -> Rows:
    """Encode a chunk, and return its rows of each dataset."""
    encoder, count = layout.encoder, len(chunk.part)
    refuse_serial(encoder, chunk)
    slots, aux = chunk.run(WithAuxiliary(encoder), None, encoder.kind is not None, seed)
    refuse_wide(encoder, chunk, slots)
    kept = _kept_rows(chunk, slots.n_tips[:count], min_tips)
    values = np.zeros((count, encoder.width, layout.columns), np.float32)
    fill_slots(encoder, slots, values)
    rows: Rows = {
        "idx": chunk.part.columns["replicate"].astype(np.int64),
        "phy_data": values.reshape(count, encoder.width * layout.columns),
        "aux_data": np.column_stack([aux[:count], *(labels[x][chunk.rows] for x in layout.known)]),
    }
    if layout.labels:
        rows["labels"] = np.column_stack([labels[name][chunk.rows] for name in layout.labels])
    picked = slice(None) if kept.all() else kept
    return {name: rows[name][picked].astype(x.dtype, copy=False) for name, x in layout.like().items()}


def _write(path: Path, layout: _Layout, pieces: Iterable[Rows]) -> int:
    try:
        import h5py
    except ImportError:
        raise ImportError("phyddle's files need h5py: pip install h5py") from None
    with h5py.File(path, "w") as file:
        count = stream_rows(file, layout.like(), pieces)
        for dataset, names in layout.names().items():
            file[dataset] = np.array([[name.encode() for name in names]], f"S{_NAME_BYTES}")
        if not layout.labels:
            file["labels"] = np.zeros((count, 0), np.float32)
    return count


def write_phyddle(
    path: str | PathLike[str],
    data: "TreeResults | Iterable[tuple[TreeResults, Labels]]",
    labels: Labels | None = None,
    *,
    encoding: str = "cdv",
    width: int = 500,
    known: Sequence[str] = (),
    min_tips: int | None = None,
    thin: bool = False,
    shuffle: bool = False,
    seed: int | None = None,
    overwrite: bool = False,
) -> int:
    """Encode trees and write them as a training file for phyddle. It needs the `hdf5` extra.

    The file is written a chunk at a time, so it may be larger than memory.

    Args:
        path: The file to write, such as `out.train.hdf5`.
        data: An ensemble of trees, traits or joint runs, which may be on disk; or an iterable of pairs of
            such an ensemble and its labels.
        labels: The parameters to estimate: for each name, a value for each replicate. They are stored as they
            are, so take any logarithms first.
        encoding: "cdv" of the extant tree, or "cblv" of all that can be observed: the extant tips, earlier
            samples and fossils. Both are rescaled.
        known: The names of labels that are not to be estimated. They go into the auxiliary data.
        min_tips: Trees with fewer tips are left out. With None, a tree of under three tips is an error.
        width, thin, shuffle, seed: As for `cblv`.
        overwrite: Whether an existing file may be replaced.

    Returns:
        The number of replicates in the file.
    """
    if encoding not in ("cdv", "cblv"):
        raise ValueError(f"encoding must be 'cdv' or 'cblv', not {encoding!r}")
    if min_tips is not None:
        whole_number("min_tips", min_tips, _FEWEST_TIPS)
    whole_number("width", width, _FEWEST_TIPS)
    known = (known,) if isinstance(known, str) else tuple(known)

    def checked(batch: TreeResults, given: Labels) -> tuple[_Layout, Ensemble[Any], Rows]:
        encoder = encoder_for(
            encoding, batch, width, "extant", None, seed, rescale=True, thin=thin, shuffle=shuffle
        )
        ensemble = ensemble_of(batch)
        columns = _checked_labels(given, known, len(ensemble))
        names = tuple(name for name in columns if name not in known)
        return _Layout(encoder, column_count(encoder, ensemble), names, known), ensemble, columns

    def tasks(
        layout: _Layout, batches: Iterable[tuple[_Layout, Ensemble[Any], Rows]]
    ) -> Iterator[tuple[_Layout, TreeChunk, Rows, int | None, int | None]]:
        for number, (own, ensemble, columns) in enumerate(batches, 1):
            if (own.encoder, own.columns, set(own.labels)) != (
                layout.encoder,
                layout.columns,
                set(layout.labels),
            ):
                raise ValueError(f"batch {number:,} has other labels or another kind of trait than the first")
            for chunk in chunks_of(ensemble, max(1, _CHUNK_BYTES // (4 * width * layout.columns))):
                for own_chunk in _observed(chunk) if encoding == "cblv" else [chunk]:
                    yield layout, own_chunk, columns, seed if thin or shuffle else None, min_tips

    with written_whole(path, overwrite) as draft:
        batches = (checked(*batch) for batch in _batches(data, labels))
        if (first := next(batches, None)) is None:
            raise ValueError("there are no batches to write")
        pieces = in_order(lambda task: _rows(*task), tasks(first[0], chain([first], batches)))
        return _write(draft, first[0], pieces)
