"""Statistics of gene trees against their species tree: concordance factors and quartet frequencies.

Both are about four groups of species: those around an inner branch, as `coalescent.branches` has them, or
four tips that the user names. A gene tree is *decisive* for them if it has a tip in each, and only such trees
count.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from zombi_jax.coalescent.branches import InnerBranches, inner_branches
from zombi_jax.coalescent.forest import GeneTreeIndex
from zombi_jax.coalescent.result import Coalescents, Loci
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import padded
from zombi_jax.engine.chunks import in_order
from zombi_jax.errors import LimitError
from zombi_jax.execution import true_or_false
from zombi_jax.inputs.labels import match_names, some_names
from zombi_jax.stats.observed_gene_trees import ObservedGeneTrees
from zombi_jax.stats.quartets import MAX_TIPS, NO_GROUP, QuartetCounter
from zombi_jax.trees.newick import labels_of
from zombi_jax.trees.nodes import Nodes, is_sample, nodes_of

NAMES = ("concordance", "mean_concordance", "quartet_frequencies")
_PIECE_ENTRIES, _BLOCK_NODES, _CELLS = 2**18, 2**14, 2**17  # so that the work stays in the cache


class _GeneTrees(NamedTuple):
    """Some gene trees, with the row of each one's replicate, and the entry of each tip's species."""

    nodes: Nodes
    rows: Int[np.ndarray, " tree"]
    species_node: Int[np.ndarray, " node"]


class _Sets(NamedTuple):
    """Sets of four groups of species.

    Attributes:
        most: The most sets that any species tree has.
        groups: Given some of those numbers and some tips of the species trees, it gives each tip's groups.
    """

    most: int
    groups: Callable[[Int[np.ndarray, " set"], Int[np.ndarray, " tip"]], Int[np.ndarray, "set tip"]]
    rooted: bool


def _around(branches: InnerBranches, species: Nodes, sets: np.ndarray, tips: np.ndarray) -> np.ndarray:
    table, trees = branches.table, species.tree[tips]
    groups = branches.groups(table.offsets[trees] + sets[:, None], tips)
    return np.where(sets[:, None] < table.counts[trees], groups, NO_GROUP)


def _around_branches(species: Nodes, rooted: bool) -> _Sets:
    branches = inner_branches(species, rooted)
    return _Sets(int(branches.table.counts.max(initial=0)), partial(_around, branches, species), rooted)


def _checked_quartets(quartets: Sequence[Sequence[object]]) -> np.ndarray:
    names = np.array(quartets, object)
    if names.ndim != 2 or names.shape[1] != 4 or any(len(set(map(str, each))) < 4 for each in names):
        raise ValueError(
            f"quartets must be a list in which each item names four species, not {quartets!r:.80}"
        )
    return names.astype(str)


def _of_quartets(quartets: np.ndarray, trees: Part, species: Nodes) -> _Sets:
    """The sets of named species. Every species tree must have them all."""
    names, wanted = np.unique(quartets, return_inverse=True)
    labels, name = labels_of(trees, species).to_numpy(zero_copy_only=False), np.full(len(species.parent), -1)
    for first, stop in pairwise(np.unique(species.offsets)):
        tips = first + np.flatnonzero(is_sample(species.fate[first:stop]))
        places = np.array(match_names(names, labels[tips]))
        if (places < 0).any():
            raise ValueError(
                f"quartets names {some_names(names[places < 0])}, which is no tip of the species tree"
            )
        name[tips[places]] = np.arange(len(names))

    def groups(sets: np.ndarray, tips: np.ndarray) -> np.ndarray:
        return np.select(wanted.reshape(-1, 4)[sets].T[..., None] == name[tips], range(4), NO_GROUP)

    return _Sets(len(quartets), groups, False)


def _shares(blocks: Iterator[_GeneTrees], sets: _Sets, rows: int) -> Float[np.ndarray, "replicate set 4"]:
    """Over the decisive trees, the mean share of each topology, and the share with only the first."""
    sums = np.zeros((rows, sets.most, 5))
    for nodes, own, species_node in blocks if sets.most else ():
        counter = QuartetCounter(nodes)
        if (most := np.bincount(nodes.tree[counter.tips]).max(initial=0)) > MAX_TIPS:
            raise LimitError(f"a gene tree has {most:,} tips, and these statistics take at most {MAX_TIPS:,}")
        species, places = np.unique(species_node[counter.tips], return_inverse=True)
        replicates, starts = np.unique(own, return_index=True)
        step = max(1, _CELLS // max(len(places), len(own), 1))
        for first in range(0, sets.most if most else 0, step):
            groups = sets.groups(np.arange(first, min(first + step, sets.most)), species)
            counts, totals = counter.count(groups.T, places, sets.rooted)
            is_whole = (counts[..., 0] == totals) & (totals > 0)
            found = np.dstack([counts / totals.clip(1)[..., None], is_whole, totals > 0])
            sums[replicates, first : first + step] += np.add.reduceat(found, starts)
    return sums[..., :4] / np.where(sums[..., 4:] > 0, sums[..., 4:], np.nan)


def _statistics(
    names: list[str],
    quartets: np.ndarray | None,
    rooted: bool,
    trees: Part,
    blocks: Callable[[], Iterator[_GeneTrees]],
    rows: int,
) -> dict[str, np.ndarray]:
    """The statistics of so many replicates, whose gene trees `blocks` gives, on some species trees."""
    species, values = nodes_of(trees), {}
    if quartets is None or names != ["quartet_frequencies"]:
        shares = _shares(blocks(), _around_branches(species, rooted), rows)
        counted = np.count_nonzero(~np.isnan(shares[..., 3]), axis=1)
        mean = np.nansum(shares[..., 3], axis=1) / np.where(counted > 0, counted, np.nan)
        values = {
            "concordance": shares[..., 3],
            "mean_concordance": mean,
            "quartet_frequencies": shares[..., :3],
        }
    if quartets is not None:
        values["quartet_frequencies"] = _shares(blocks(), _of_quartets(quartets, trees, species), rows)[
            ..., :3
        ]
    return {name: values[name] for name in names}


def _blocks_of(index: GeneTreeIndex) -> Iterator[_GeneTrees]:
    for trees in index.blocks(_BLOCK_NODES):
        forest = index.forest(trees)
        yield _GeneTrees(forest, index.table.rows[trees], forest.species_node)


def summarize(
    data: Coalescents | Loci | ObservedGeneTrees,
    names: list[str],
    *,
    rooted: bool = False,
    quartets: Sequence[Sequence[object]] | None = None,
) -> dict[str, np.ndarray]:
    """Compute the statistics of gene trees that have these names.

    Args:
        rooted: Whether the roots of the gene trees and of the species tree count, as one more outgroup would.
        quartets: Lists of four species. "quartet_frequencies" is then for these, and not for the branches.
    """
    named = None if quartets is None else _checked_quartets(quartets)
    statistics = partial(_statistics, names, named, true_or_false("rooted", rooted))
    if isinstance(data, ObservedGeneTrees):
        block = _GeneTrees(data.nodes, np.zeros(len(data.nodes.offsets) - 1, int), data.species_node)
        return statistics(data.tree.as_ensemble().joined(), lambda: iter([block]), 1)
    ensemble = data.as_ensemble()

    def of_part(part: Part) -> dict[str, np.ndarray]:
        index = GeneTreeIndex.of(ensemble, part)
        return statistics(index.species_part, partial(_blocks_of, index), len(part))

    found = list(in_order(of_part, ensemble.pieces(_PIECE_ENTRIES)))
    shapes = {name: max(each[name].shape[1:] for each in found) for name in names}
    return {
        name: np.concatenate([padded(each[name], shapes[name], np.nan) for each in found]) for name in names
    }
