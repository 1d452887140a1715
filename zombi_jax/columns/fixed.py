"""The results of `zombi_jax.pure`: padded arrays of fixed shape, which pass through `jit` and `vmap`.

The shapes given are those of one replicate, and `vmap` puts its axes in front. Every result has a `status`,
which is a value of `Status`. If that is not 0, the other fields mean nothing.

`pure` returns JAX arrays, but the same classes carry an ensemble's NumPy arrays into compiled code. So the
annotations fix each field's kind of number and its shape, and leave its library open.
"""

from typing import Any, NamedTuple

from jaxtyping import Float, Int, Num


class TreeArrays(NamedTuple):
    """A complete species tree. Its nodes are in order of their ids, so a parent comes before its daughters.

    Attributes:
        parent: The parent of each node, as int32. It is -1 for the root and for padding.
        end: When each node splits, dies or reaches the present, as float64 time since the origin.
        fate: How each node ends, as an int8 index into `species.FATES`. It is -1 for padding.
        n_nodes: How many nodes are not padding.
        age: The time from the origin to the present.
        attempts: How many times the tree was started before it met its condition.
        status: 0 if the replicate is complete, and otherwise the `Status` that says why it is not.
    """

    parent: Int[Any, " node"]
    end: Float[Any, " node"]
    fate: Int[Any, " node"]
    n_nodes: Int[Any, ""]
    age: Float[Any, ""]
    attempts: Int[Any, ""]
    status: Int[Any, ""]


class TraitArrays(NamedTuple):
    """The values of a trait at the nodes of a tree.

    Attributes:
        tree: The tree on which the trait evolved.
        values: The value at each node: a float, or the index of a state. Padding is NaN or -1.
        status: 0 if the replicate is complete, and otherwise the `Status` that says why it is not.
    """

    tree: TreeArrays
    values: Num[Any, "node ..."]
    status: Int[Any, ""]


class CountArrays(NamedTuple):
    """The number of copies of each gene family in each extant species.

    Attributes:
        counts: The copies as int32, by family and by extant tip in order of id. Padding is 0.
        n_families: How many rows are not padding.
        n_founders: How many families were there at time 0. They are the first rows.
        n_extant: How many columns are not padding.
        status: 0 if the replicate is complete, and otherwise the `Status` that says why it is not.
    """

    counts: Int[Any, "family tip"]
    n_families: Int[Any, ""]
    n_founders: Int[Any, ""]
    n_extant: Int[Any, ""]
    status: Int[Any, ""]


class AlignmentArrays(NamedTuple):
    """An alignment of the sequences of the extant species.

    Attributes:
        states: Indices into the alphabet, by extant tip in order of id and by site. Padding and gaps are -1.
        n_sequences: How many rows are not padding.
        status: 0 if the replicate is complete, and otherwise the `Status` that says why it is not.
    """

    states: Int[Any, "tip site"]
    n_sequences: Int[Any, ""]
    status: Int[Any, ""]
