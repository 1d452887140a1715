"""The results of `zombi_jax.pure`: padded arrays of fixed shape, which pass through `jit` and `vmap`.

The shapes given are those of one replicate, and `vmap` puts its axes in front. Every result has a `status`,
which is a value of `Status`. If that is not 0, the other fields mean nothing.

`pure` returns JAX arrays, but the same classes carry an ensemble's NumPy arrays into compiled code. So the
annotations fix each field's kind of number and its shape, and leave its library open.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
from jaxtyping import Bool, Float, Int, Num

from zombi_jax.columns.scores import Scores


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
        scores: With `scores=True`, what gives the run's likelihood under other rates. Otherwise None.
    """

    parent: Int[Any, " node"]
    end: Float[Any, " node"]
    fate: Int[Any, " node"]
    n_nodes: Int[Any, ""]
    age: Float[Any, ""]
    attempts: Int[Any, ""]
    status: Int[Any, ""]
    scores: Scores | None = None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class HistoryArrays:
    """Every switch of a discrete trait, by branch and then by time. Padding is -1, NaN or False.

    Attributes:
        start: The state at time 0.
        lineage, time, state: For each switch, the node that its branch leads to, its time, and the new state.
        at_speciation: Whether the switch happened at the speciation that starts its branch.
        n_switches: How many switches are not padding.
        states: The names of the states. They are not arrays, and `vmap` leaves them alone. A copy number
            or a completeness has none, and its `start` and `state` are the numbers themselves.
        streams: The random streams that the trait depends on, which whatever it drives avoids.
    """

    start: Num[Any, ""]
    lineage: Int[Any, " switch"]
    time: Float[Any, " switch"]
    state: Num[Any, " switch"]
    at_speciation: Bool[Any, " switch"]
    n_switches: Int[Any, ""]
    states: tuple[str | int, ...] = field(metadata={"static": True})
    streams: tuple[int, ...] = field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PathArrays:
    """All that the path of a continuous trait between its nodes is drawn from, besides its values there.

    Attributes:
        address: Its seed and its replicate id.
        numbers: The numbers of its model, by name.
        recorded: With `record="path"`, the columns of the table `path` of a stored run, and their `count`.
        streams: The random streams that the trait depends on, which whatever it drives avoids.
        refusal: Why its path cannot be drawn, or None if it can.
    """

    address: Int[Any, " 2"]
    numbers: dict[str, Float[Any, ""]]
    recorded: dict[str, Num[Any, "..."]] | None
    streams: tuple[int, ...] = field(metadata={"static": True})
    refusal: str | None = field(metadata={"static": True})


class TraitArrays(NamedTuple):
    """The values of a trait at the nodes of a tree.

    Attributes:
        tree: The tree on which the trait evolved.
        values: The value at each node: a float, or the index of a state. Padding is NaN or -1.
        status: 0 if the replicate is complete, and otherwise the `Status` that says why it is not.
        history: The switches of a discrete trait, if they were asked for. With them it can drive a rate.
        path: What lets a continuous trait drive a rate, and `pure.path` read it between the nodes.
        scores: With `scores=True`, what gives the run's likelihood under other rates. Otherwise None.
    """

    tree: TreeArrays
    values: Num[Any, "node ..."]
    status: Int[Any, ""]
    history: HistoryArrays | None = None
    path: PathArrays | None = None
    scores: Scores | None = None


class CountArrays(NamedTuple):
    """The number of copies of each gene family in each extant species.

    Attributes:
        counts: The copies as int32, by family and by extant tip in order of id. Padding is 0.
        n_families: How many rows are not padding.
        n_founders: How many families were there at time 0. They are the first rows.
        n_extant: How many columns are not padding.
        status: 0 if the replicate is complete, and otherwise the `Status` that says why it is not.
        scores: With `scores=True`, what gives the run's likelihood under other rates. Otherwise None.
    """

    counts: Int[Any, "family tip"]
    n_families: Int[Any, ""]
    n_founders: Int[Any, ""]
    n_extant: Int[Any, ""]
    status: Int[Any, ""]
    scores: Scores | None = None


class GeneTreeArrays(NamedTuple):
    """The complete gene trees of all families, with an entry for each *copy*: a branch of a gene tree.

    Copies are in order of their ids, which is by family, with a parent before its daughters. At a transfer,
    the first daughter stays in the donor and the second enters the recipient. Padding is -1, or 0 in times.

    Attributes:
        parent: The copy that each descends from, or -1 for the first of a family.
        start, end: When it begins and ends, as time since the origin of the species tree.
        kind: What ends it, as an index into `genomes.KINDS`.
        family: The id of its family.
        lineage: The node of the species tree whose branch it is in.
        n_copies: How many entries are not padding.
    """

    parent: Int[Any, " copy"]
    start: Float[Any, " copy"]
    end: Float[Any, " copy"]
    kind: Int[Any, " copy"]
    family: Int[Any, " copy"]
    lineage: Int[Any, " copy"]
    n_copies: Int[Any, ""]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GeneLogArrays:
    """A record of each founding gene and each event, not in order of time. Padding is -1 or NaN.

    Attributes:
        time, kind, lineage, target, line, family: The columns of the table `genes` of a stored run.
        n_records: How many records are not padding.
        streams: The random streams that the genomes depend on, which whatever they drive avoids.
    """

    time: Float[Any, " record"]
    kind: Int[Any, " record"]
    lineage: Int[Any, " record"]
    target: Int[Any, " record"]
    line: Int[Any, " record"]
    family: Int[Any, " record"]
    n_records: Int[Any, ""]
    streams: tuple[int, ...] = field(metadata={"static": True})


class GenomeArrays(NamedTuple):
    """The history of gene families on a species tree.

    Attributes:
        tree: The species tree.
        counts, n_families, n_founders, n_extant: As in `CountArrays`.
        event_counts: The number of duplications, transfers, losses and originations, by name. It is -1 if the
            replicate is flagged.
        gene_trees: The gene trees, if they were asked for. With them, sequences can run on these genomes.
        log: The events, from which `pure.presence` tells where and when a family is present.
        status: 0 if the replicate is complete, and otherwise the `Status` that says why it is not.
        scores: With `scores=True`, what gives the run's likelihood under other rates. Otherwise None.
        trait: A trait that evolved together with the genomes, with its history, or None.
    """

    tree: TreeArrays
    counts: Int[Any, "family tip"]
    n_families: Int[Any, ""]
    n_founders: Int[Any, ""]
    n_extant: Int[Any, ""]
    event_counts: dict[str, Int[Any, ""]]
    gene_trees: GeneTreeArrays | None
    log: GeneLogArrays
    status: Int[Any, ""]
    scores: Scores | None = None
    trait: TraitArrays | None = None


class AlignmentArrays(NamedTuple):
    """An alignment of the sequences of the extant species.

    Attributes:
        states: Indices into the alphabet, by extant tip in order of id and by site. Padding and gaps are -1.
        n_sequences: How many rows are not padding.
        status: 0 if the replicate is complete, and otherwise the `Status` that says why it is not.
        scores: With `scores=True`, what gives the run's likelihood under other rates. Otherwise None.
    """

    states: Int[Any, "tip site"]
    n_sequences: Int[Any, ""]
    status: Int[Any, ""]
    scores: Scores | None = None


class GeneAlignmentArrays(NamedTuple):
    """The alignments of all gene families, with a row for each extant gene copy, by family and then by id.

    Attributes:
        states: Indices into the alphabet, by sequence and site. Padding is -1.
        family: The id of each sequence's family, or -1 for padding.
        species: The place of its species among the extant tips in order of id, or -1 for padding.
        n_sequences: How many rows are not padding.
        status: 0 if the replicate is complete, and otherwise the `Status` that says why it is not.
        scores: With `scores=True`, what gives the run's likelihood under other rates. Otherwise None.
    """

    states: Int[Any, "sequence site"]
    family: Int[Any, " sequence"]
    species: Int[Any, " sequence"]
    n_sequences: Int[Any, ""]
    status: Int[Any, ""]
    scores: Scores | None = None
