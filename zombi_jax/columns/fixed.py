"""Results in fixed shapes, which pass through `jit`, `vmap` and `scan`.

The shapes given are those of one replicate; `vmap` puts its axes in front. A `status` other than 0 is a
`Status`, and the other fields then mean nothing.
"""

from typing import Any, NamedTuple


class TreeArrays(NamedTuple):
    """A complete tree. Its nodes are in order of their ids, so a parent comes before its daughters.

    Attributes:
        parent: int32 by node; -1 for the root and for padding.
        end: float64 by node; when it splits, dies or reaches the present, as time since the origin.
        fate: int8 by node; an index into `species.FATES`, or -1 for padding.
        n_nodes: How many nodes are not padding.
        age: The time from the origin to the present.
        attempts: How often it was started until it met its condition.
    """

    parent: Any
    end: Any
    fate: Any
    n_nodes: Any
    age: Any
    attempts: Any
    status: Any


class TraitArrays(NamedTuple):
    """A trait on `tree`. `values` are by node: floats, or indices of states. Padding is NaN or -1."""

    tree: TreeArrays
    values: Any
    status: Any


class CountArrays(NamedTuple):
    """Gene copies as int32, by family and by extant tip in order of id. Padding is 0.

    Attributes:
        n_families, n_extant: How many rows and columns are not padding.
        n_founders: How many of the first families were there at time 0.
    """

    counts: Any
    n_families: Any
    n_founders: Any
    n_extant: Any
    status: Any


class AlignmentArrays(NamedTuple):
    """Indices into the alphabet, by extant tip in order of id and by site. Padding and gaps are -1."""

    states: Any
    n_sequences: Any
    status: Any
