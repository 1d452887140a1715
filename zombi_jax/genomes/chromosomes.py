"""The rearrangements of ordered genomes and the history of their chromosomes, read from the log."""

import numpy as np
from jaxtyping import Int

from zombi_jax.columns.operations import row_sort_keys
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table
from zombi_jax.genomes import log
from zombi_jax.genomes.forest import SpeciesIndex
from zombi_jax.trees.nodes import daughters_of

TOPOLOGIES = ("linear", "circular")
CHROMOSOME_KINDS = ("fission", "fusion", "loss", "origination", "initial", "speciation", "wgd")
_INITIAL, _SPECIATION, _WGD = 4, 5, 6


def rearrangements_of(part: Part) -> Table:
    """The records of `log.MOVES` that are inversions, transpositions or translocations."""
    moves = part.tables[log.MOVES]
    return moves.only((moves["kind"] >= log.INVERSION) & (moves["kind"] <= log.TRANSLOCATION))


def initial_counts(part: Part) -> Int[np.ndarray, " replicate"]:
    """The number of chromosomes at the start: those at the end of the stem, less its net gain."""
    moves, karyotypes, gains = part.tables[log.MOVES], part.tables[log.KARYOTYPES], np.zeros(log.WGD + 1)
    gains[[log.FISSION, log.CHROMOSOME_ORIGINATION, log.WGD]], gains[[log.FUSION, log.CHROMOSOME_LOSS]] = (
        1,
        -1,
    )
    gained = np.bincount(moves.rows, gains[moves["kind"]] * (moves["lineage"] == 0), len(part))
    return karyotypes.only(karyotypes["lineage"] == 0).counts - gained.astype(np.int64)


def _pairs(nodes: np.ndarray, first: np.ndarray, second: np.ndarray | None = None) -> Table:
    """A table with a row of up to two chromosomes for each of some species nodes. An id of -1 is none."""
    ids = np.column_stack([first] if second is None else [first, second])
    counts = (ids >= 0).sum(axis=1)
    return Table.of(counts, {"species_node": nodes.repeat(counts), "id": ids[ids >= 0]})


def chromosome_history(part: Part, species_index: SpeciesIndex) -> tuple[Table, Table, Table]:
    """The events that begin and end chromosomes, as three tables.

    The first has a row for each replicate, with the `time`, `kind` and `species_node` of its events in order
    of time. The other two have a row for each event: the chromosomes that it ends, and those that it begins,
    each with its `species_node` and its `id`.
    """
    founders = Table.of(initial_counts(part), {})
    roots = founders.spread(species_index.roots)
    moves = part.tables[log.MOVES].only(part.tables[log.MOVES]["kind"] >= log.FISSION)
    at, kind = species_index.entries(moves, "lineage"), moves["kind"]
    karyotypes = part.tables[log.KARYOTYPES]
    splits = karyotypes.only(species_index.nodes.child[species_index.entries(karyotypes, "lineage")] >= 0)
    split = species_index.entries(splits, "lineage")
    offsets, daughters = daughters_of(species_index.nodes, split)

    parents = [
        _pairs(roots, np.full(len(roots), -1)),
        _pairs(at, moves["chromosome"], np.where(kind == log.FUSION, moves["destination"], -1)),
        _pairs(split, splits["chromosome"]),
    ]
    children = [
        _pairs(roots, founders.places),
        _pairs(at, moves["new"], np.where((kind == log.FISSION) | (kind == log.WGD), moves["new"] + 1, -1)),
        Table(offsets, {"species_node": daughters, "id": splits["chromosome"].repeat(np.diff(offsets))}),
    ]
    starts = 0 - part.columns.get("burn_in", np.zeros(len(part)))
    rows = np.concatenate([founders.rows, moves.rows, splits.rows])
    columns = {
        "time": np.concatenate([founders.spread(starts), moves["time"], species_index.nodes.end[split]]),
        "kind": np.concatenate(
            [
                np.full(len(roots), _INITIAL),
                np.minimum(kind - log.FISSION, _WGD),
                np.full(len(split), _SPECIATION),
            ]
        ),
        "species_node": np.concatenate([roots, at, split]),
    }
    order = np.lexsort((columns["species_node"], row_sort_keys(rows, columns["time"])))
    events = Table.of(np.bincount(rows, minlength=len(part)), {name: x[order] for name, x in columns.items()})
    return events, Table.join(parents).take(order), Table.join(children).take(order)
