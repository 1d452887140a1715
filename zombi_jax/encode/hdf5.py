"""Gzip datasets that grow by rows. HDF5 compresses on one core, so we do that ourselves on all."""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from zombi_jax.engine.chunks import in_order

Rows = dict[str, np.ndarray]  # arrays with the same number of rows, by the name of their dataset
_BLOCK_BYTES = 2**20  # the most that HDF5 keeps in its cache while reading


def _blocks(pieces: Iterable[Rows], size: int) -> Iterator[Rows]:
    """The same rows, `size` at a time, and then the rest."""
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
    # Digits of floats hardly repeat. Looking only for runs, such as the padding, is much faster.
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    padding = bytes((size - len(block)) * block[:1].nbytes)
    return packer.compress(block.tobytes()) + packer.compress(padding) + packer.flush()


def stream_rows(file: Any, like: Rows, pieces: Iterable[Rows]) -> int:
    """Write datasets with the types and columns of `like` to an open file. Tells how many rows they have."""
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
