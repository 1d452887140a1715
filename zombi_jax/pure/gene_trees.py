"""`pure.genomes`: the history of gene families and their gene trees in fixed shapes, and drivers from it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from zombi_jax.columns.fixed import (
    GeneLogArrays,
    GeneTreeArrays,
    GenomeArrays,
    HistoryArrays,
    TraitArrays,
    TreeArrays,
)
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.staging import staged
from zombi_jax.errors import Status
from zombi_jax.execution import MAX_CAPACITY, whole_number
from zombi_jax.genomes.as_traits import (
    STATES,
    completeness_of,
    copy_number_of,
    distinct_families,
    presence_of,
)
from zombi_jax.genomes.chunk import GenomeChunkFunction
from zombi_jax.genomes.forest import SpeciesIndex, copy_counts, species_index_of, whole_forest
from zombi_jax.genomes.log import GENES
from zombi_jax.genomes.profiles import profiles_of
from zombi_jax.inputs.traced import refuse_traced
from zombi_jax.models import GeneFamilies, public_call
from zombi_jax.models.named_families import Family
from zombi_jax.pure.arguments import (
    ROW,
    KeyLike,
    TreeLike,
    checked_tree,
    checking,
    history_arrays,
    padded_values,
)
from zombi_jax.pure.families import (
    DEPTH,
    WGDS,
    Capacities,
    GeneHistory,
    checked_capacities,
    family_simulator,
    gene_history,
)
from zombi_jax.pure.on_tree import on_tree, one_row_table, streams_of, tree_part
from zombi_jax.pure.scores import with_scores
from zombi_jax.trees.drivers import SWITCHES, VALUES
from zombi_jax.trees.nodes import is_sample, nodes_of
from zombi_jax.trees.rate_map import MapInputs

_COLUMNS = "time", "kind", "lineage", "target", "line", "family"


def _gene_trees(
    genes: Table, n_families: np.ndarray, species_index: SpeciesIndex, families: int, copies: int
) -> GeneTreeArrays:
    """The gene trees of one replicate, which must fit in so many families and copies."""
    forest = whole_forest(
        Part({"families": n_families[None]}, {GENES: genes}), species_index, families, copies
    )
    parent, family, lineage = (x.astype(np.int32) for x in (forest.parent, forest.family, forest.lineage))
    start = forest.table.masked(forest.start, 0)
    return GeneTreeArrays(parent, start, forest.end, forest.kind, family, lineage, forest.offsets[-1])


class HistorySizes(NamedTuple):
    """What fixes the shapes of a history: the capacities of `genomes`, and the records that they allow.

    Attributes:
        states: Those of the trait, if there is one.
        streams: The random streams that the genomes depend on.
    """

    events: int
    records: int
    copies: int | None
    switches: int | None
    states: tuple[str | int, ...]
    streams: tuple[int, ...]


def history_sizes(
    model: GeneFamilies,
    families: int,
    events: int,
    copies: int | None,
    switches: int | None,
    streams: tuple[int, ...],
) -> HistorySizes:
    """Check the capacities of a history, which has room for so many `families`."""
    events = whole_number("events", events, 0, MAX_CAPACITY)
    copies = None if copies is None else whole_number("copies", copies, 1, MAX_CAPACITY)
    if (switches is None) != (model.trait is None):
        raise ValueError(
            "a trait and the capacity `switches`, for the most switches that it has, go together"
        )
    switches = None if switches is None else whole_number("switches", switches, 1, MAX_CAPACITY)
    # Each gene at time 0 has a record too, and so has each that a transfer replaces.
    records = families if model.root_copies is None else int(model.root_copies.sum())
    records += events * (2 if "replacement" in model.given else 1)
    states = () if model.trait is None else tuple(model.trait.states)
    return HistorySizes(events, max(records, 1), copies, switches, states, streams)


def _joint_trait(
    history: GeneHistory, room: HistorySizes, tree: TreeArrays, status: Array
) -> TraitArrays | None:
    if history.trait is None or room.switches is None:
        return None
    columns, tables = history.trait
    arrays = history_arrays(columns["start"][0], tables[SWITCHES], room.switches, status)
    values = padded_values(tables[VALUES], "value", len(tree.end), status)
    return TraitArrays(
        tree, values, status, HistoryArrays(**arrays, states=room.states, streams=room.streams)
    )


def genome_arrays(
    history: GeneHistory, sizes: Capacities, room: HistorySizes, tree: TreeArrays
) -> GenomeArrays:
    """A history in its fixed shapes, or with the status `SIZE_LIMIT` if it does not fit them."""
    (events, records, copies, switches, _, streams), species_index = room, history.species_index
    n_extant = is_sample(tree.fate).sum()
    overflows = (n_extant > sizes.tips) | (sum(history.event_counts.values()) > events)
    if history.trait is not None:
        overflows |= history.trait[1][SWITCHES].counts[0] > switches
    if copies is not None:
        overflows |= copy_counts(history.genes, species_index)[0, 0] > copies
    status = jnp.where((history.status == 0) & overflows, jnp.int8(Status.SIZE_LIMIT), history.status)

    numbers = history.n_families, history.n_founders, n_extant, history.genes.counts[0]
    n_families, n_founders, n_extant, n_records = (jnp.int32(x) * (status == 0) for x in numbers)
    genes = replace(history.genes, offsets=offsets_of(n_records[None]))
    columns: PyTree = {name: padded_values(genes, name, records, status) for name in _COLUMNS}
    counts = profiles_of(genes, n_families[None], species_index, sizes[:2])["count"]
    return GenomeArrays(
        tree,
        counts.reshape(sizes[:2]),
        n_families,
        n_founders,
        n_extant,
        {name: jnp.where(status == 0, count, -1) for name, count in history.event_counts.items()},
        None if copies is None else _gene_trees(genes, n_families, species_index, sizes.families, copies),
        GeneLogArrays(**columns, n_records=n_records, streams=streams),
        status,
        history.scores,
        _joint_trait(history, room, tree, status),
    )


def _simulate(
    function: GenomeChunkFunction,
    sizes: Capacities,
    room: HistorySizes,
    tree: TreeArrays,
    map_inputs: MapInputs,
    plan: Plan,
    status: Array,
) -> GenomeArrays:
    history = gene_history(function, map_inputs, plan, status, sizes, room.records + (room.switches or 0))
    return genome_arrays(history, sizes, room, tree)


@public_call(GeneFamilies, pure=True)
def genomes(
    key: KeyLike,
    tree: TreeLike,
    *,
    families: int,
    events: int,
    copies: int | None = None,
    tips: int | None = None,
    depth: int = DEPTH,
    genes: int | None = None,
    wgds: int = WGDS,
    switches: int | None = None,
    named: Sequence[str | Family] | None = None,
    **keywords: Any,
) -> GenomeArrays:
    """Simulate the history of gene families on one tree, as `genomes.simulate_genomes_family` does.

    A replicate that needs more than one of the capacities gets the status `SIZE_LIMIT`. If only the counts
    are wanted, `gene_counts` is faster.

    Args:
        key: A JAX key, or one from `pure.key`.
        tree: One tree: `TreeArrays`, which may be traced, or a `SpeciesTree`.
        families: The most families, including those that die out.
        events: The most events of all the kinds in `event_counts` together.
        copies: The most nodes in all the complete gene trees together, which an ordinary result has in
            `copy_counts[0]`. Without it there are no gene trees, and sequences cannot run on the result.
        switches: The most switches of the `trait`, if the model has one.
        tips, depth, genes, wgds, named: As for `gene_counts`.
        keywords: Those of the model, as in the ordinary call. Their numbers may be traced.
    """
    with checking() as model_status:
        simulator = family_simulator(keywords, named, "history")
        model, sizes = (
            simulator.model,
            checked_capacities(checked_tree(tree), families, tips, depth, genes, wgds),
        )
        model_status(simulator)
        function = simulator.chunk_function(ROW)
        status = model_status(simulator, function)
        room = history_sizes(model, sizes.families, events, copies, switches, streams_of(simulator))
        simulate = partial(_simulate, function, sizes, room)
        return with_scores(lax.stop_gradient(on_tree(simulate, key, tree, simulator, status)), simulator)


_TraitMaker = Callable[[Part, SpeciesIndex], Part]


def _trait(make: _TraitMaker, states: tuple[str, ...], switches: int, genomes: GenomeArrays) -> TraitArrays:
    tree, log, status = genomes.tree, genomes.log, genomes.status
    genes = one_row_table(log.n_records, {name: getattr(log, name) for name in _COLUMNS})
    species_index = species_index_of(nodes_of(tree_part(tree)), np.zeros(1, int))
    trait = make(Part({"status": status[None]}, {GENES: genes}), species_index)
    status = jnp.where(trait.tables[SWITCHES].counts[0] > switches, jnp.int8(Status.SIZE_LIMIT), status)
    arrays = history_arrays(trait.columns["start"][0], trait.tables[SWITCHES], switches, status)
    history = HistoryArrays(**arrays, states=states, streams=log.streams)
    return TraitArrays(
        tree, padded_values(trait.tables[VALUES], "value", len(tree.end), status), status, history
    )


def checked_genomes(genomes: object) -> GenomeArrays:
    """Check that an argument is one replicate of `pure.genomes`."""
    if not isinstance(genomes, GenomeArrays):
        raise TypeError(f"genomes must come from pure.genomes, not be {genomes!r:.60}")
    if np.ndim(genomes.status):
        raise ValueError("a pure function takes one replicate of genomes; for many, use jax.vmap")
    checked_tree(genomes.tree)
    return genomes


def presence(genomes: GenomeArrays, family: int, *, switches: int | None = None) -> TraitArrays:
    """Where and when lineages have a copy of a family, as a discrete trait that can drive a rate.

    The states are "absent" and "present", as in `Genomes.presence`.

    Args:
        genomes: One replicate from `pure.genomes`.
        family: The id of the family. In a replicate that lacks it, it is absent throughout.
        switches: The most times that it may be gained or lost. A replicate with more gets the status
            `SIZE_LIMIT`. The default is always enough, but a smaller number makes what it drives faster.
    """
    with checking():
        (family,) = _family_ids(genomes, [family])
        return _as_trait(partial(presence_of, family=family), STATES, genomes, switches)


def copy_number(
    genomes: GenomeArrays, families: int | Sequence[int] | None = None, *, switches: int | None = None
) -> TraitArrays:
    """The number of gene copies in every lineage at every time, as in `Genomes.copy_number`.

    Args:
        genomes: One replicate from `pure.genomes`.
        families: The id of a family, or a list of those. By default all genes count.
        switches: The most times that it may change, as for `presence`.
    """
    with checking():
        ids = None if families is None else _family_ids(genomes, families)
        return _as_trait(partial(copy_number_of, families=ids), (), genomes, switches)


def completeness(
    genomes: GenomeArrays, families: Sequence[int], *, switches: int | None = None
) -> TraitArrays:
    """The share of some families that a lineage has a copy of, as in `Genomes.completeness`.

    Args:
        genomes: One replicate from `pure.genomes`.
        families: The ids of the families.
        switches: The most times that it may change, as for `presence`.
    """
    with checking():
        return _as_trait(
            partial(completeness_of, families=_family_ids(genomes, families)), (), genomes, switches
        )


def _family_ids(genomes: GenomeArrays, families: Any) -> tuple[int, ...]:
    refuse_traced("family", families)
    most, given = len(checked_genomes(genomes).counts) - 1, families if np.ndim(families) else [families]
    return distinct_families([whole_number("family", each, 0, most) for each in given])


def _as_trait(
    make: _TraitMaker, states: tuple[str, ...], genomes: GenomeArrays, switches: int | None
) -> TraitArrays:
    most = len(checked_genomes(genomes).log.time)
    switches = most if switches is None else whole_number("switches", switches, 1, MAX_CAPACITY)
    return staged(_trait, make, states, min(switches, most), genomes)._replace(tree=genomes.tree)
