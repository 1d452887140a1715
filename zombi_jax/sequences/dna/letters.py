"""How the DNA of nucleotide genomes is kept, four bases to a byte, and how intervals of it are read.

Each stretch of root blocks has a matrix, with a row for its founding sequence and then one for each node of
its tree. A row has all the gene sites of the stretch and then all its spacer sites, which are the two
partitions. Both are in the orientation of the source, and are padded to equal blocks of sites. A row also has
letters for the bases that its copy has lost to deletions, but no genome reads them.
"""

import numpy as np
import pyarrow as pa
from jaxtyping import Int, Int8, UInt8, UInt32

from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.genomes.nucleotide.stretches import Stretches
from zombi_jax.io.gff import BASES
from zombi_jax.io.parquet import PACKED
from zombi_jax.sequences.blocks import Slots
from zombi_jax.sequences.draws import BLOCK

LETTERS = "letters"  # the matrices of a replicate end to end, in the column `PACKED`, `PAGE` bytes an entry
STRETCHES = "stretches"  # the number of `nodes` in the tree of each
NODES = "stretch_nodes"  # the columns of `stretches.copies_of`
PAGE = 256
_GRAIN = 16  # sites; blocks of one size are copied together, so there should be few sizes

_WORD = 16  # the sites in the four bytes that are read together
_LETTERS = np.frombuffer(BASES.encode(), np.uint8)
_OF_BYTE = _LETTERS[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3].view("<u4").ravel().astype(np.uint64)
_SPELLED = (_OF_BYTE[:, None] << 32 | _OF_BYTE).astype("<u8").ravel()  # the eight letters of any two bytes


def packed(states: Int8[np.ndarray, "row site"]) -> UInt8[np.ndarray, "row byte"]:
    """Rows of states as bytes, with the first of each four in the lowest bits."""
    # The product has the four states side by side in its highest byte, and nothing carries into that.
    return (states.view("<u4") * np.uint32(0x01041040) >> 24).astype(np.uint8)


class Matrices:
    """Where the matrices of some replicates are, and where each root block is in them.

    Args:
        roots, stretches: The root blocks of those replicates, and their stretches.
        nodes: The number of nodes in the tree of each stretch.

    Attributes:
        slots: The padded sites of each stretch and partition, and the size of their blocks.
        partition, column: For each root block, its partition and its first site in a row.
        row_bytes, starts: For each stretch, the length of a row and the first byte of its matrix.
        pages: The offsets of the table `LETTERS`.
    """

    def __init__(self, roots: Table, stretches: Stretches, nodes: Int[np.ndarray, " stretch"]) -> None:
        self._stretch, self.partition = stretches.of_block, (roots["family"] < 0).astype(np.int64)
        lengths = roots["end"] - roots["start"]
        before = np.column_stack([offsets_of(lengths * (self.partition == x)) for x in range(2)])
        sites = np.diff(before[np.append(stretches.firsts, roots.size)], axis=0)
        blocks = -(-sites // (BLOCK - _GRAIN))
        size = -(-sites // (_GRAIN * blocks.clip(1))) * _GRAIN
        self.slots = Slots(blocks * size, size.clip(_GRAIN))
        places = before[:-1] - before[stretches.firsts[self._stretch]]
        self.column = np.where(
            self.partition, self.slots.sites[self._stretch, 0] + places[:, 1], places[:, 0]
        )

        self.row_bytes = self.slots.sites.sum(axis=1) // 4
        starts, own = (
            offsets_of(self.row_bytes * (nodes + 1)),
            np.searchsorted(stretches.firsts, roots.offsets),
        )
        self.pages = offsets_of(-(-np.diff(starts[own]) // PAGE))
        self.starts = starts[:-1] + (PAGE * self.pages - starts[own])[:-1].repeat(np.diff(own))

    def first_sites(self, blocks: np.ndarray, nodes: np.ndarray) -> Int[np.ndarray, " copy"]:
        """Where some root blocks begin among all sites, each at a node of its tree or at -1, the origin."""
        own = self._stretch[blocks]
        return 4 * (self.starts[own] + (nodes + 1) * self.row_bytes[own]) + self.column[blocks]


def _reverse_complements(words: UInt32[np.ndarray, " word"]) -> UInt32[np.ndarray, " word"]:
    words = ~words.byteswap()
    words = words >> 4 & 0x0F0F0F0F | (words & 0x0F0F0F0F) << 4
    return words >> 2 & 0x33333333 | (words & 0x33333333) << 2


def as_strings(letters: np.ndarray, offsets: Int[np.ndarray, " string+1"]) -> pa.Array:
    """The ASCII letters in the bytes of an array, from each offset up to the next. Nothing is copied."""
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(letters))


def spelled(
    letters: Table,
    starts: Int[np.ndarray, " interval"],
    lengths: Int[np.ndarray, " interval"],
    strands: Int[np.ndarray, " interval"],
) -> pa.Array:
    """The letters of each of some intervals of sites. On strand -1 they are reverse-complemented."""
    stops, is_back = starts + lengths, strands < 0
    lowest, highest = starts // _WORD, (stops - 1) // _WORD
    own = Table.of(highest - lowest + 1, {})
    # The index of each word is a running sum of steps, with a jump at the start of each interval.
    steps, firsts = own.spread(strands.astype(np.int64)), np.where(is_back, highest, lowest)
    steps[own.offsets[:-1]] = firsts - np.append(0, np.where(is_back, lowest, highest)[:-1])
    words = letters[PACKED].view("<u4").ravel().take(steps.cumsum(out=steps))
    back = own.spread(is_back)
    words[back] = _reverse_complements(words[back])
    begins = _WORD * own.offsets[:-1] + (np.where(is_back, -stops, starts) & _WORD - 1)
    padded = as_strings(_SPELLED.take(words.view("<u2")), np.column_stack([begins, begins + lengths]).ravel())
    return padded.take(np.arange(0, len(padded), 2))
