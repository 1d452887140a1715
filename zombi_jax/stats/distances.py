"""`stats.tree_distances`, which pairs trees and their tips, and has `trees.splits` compare each pair."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float, Int

from zombi_jax.coalescent.result import Genealogy
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.execution import true_or_false
from zombi_jax.fixed_tree.result import OneOnTree, OnTrees
from zombi_jax.genomes.gene_tree import GeneTree
from zombi_jax.io import text
from zombi_jax.io.trees import ParsedTree
from zombi_jax.joint.result import JointRun, JointRuns
from zombi_jax.results.ensemble import Ensemble
from zombi_jax.species.result import SpeciesTree, SpeciesTrees
from zombi_jax.stats.compared import (
    LabelledTrees,
    has_gene_trees,
    in_order_of_ids,
    is_written,
    labelled_trees,
    labelled_written,
    read_written,
)
from zombi_jax.trees.splits import Clades, clades_of, differences, places_among

_NODES_AT_A_TIME = 2**17

_Side = Ensemble[Any] | list[list[ParsedTree]]  # trees that were read have a list for each replicate


class TreeDistances(NamedTuple):
    """The distances between pairs of trees, from `tree_distances`. Each is NaN where there is no pair.

    Attributes:
        rf: The Robinson-Foulds distance: the number of inner branches that only one of the two trees has.
        rf_normalized: The same as a share of all the inner branches of both. It is NaN if neither has any.
        branch_score: The distance of Kuhner and Felsenstein: the root of the summed squared differences in
            length, over all branches but the stem. It is NaN if a branch has no length.
        missing: The inner branches of the first tree that the second lacks.
        extra: The inner branches of the second tree that the first lacks.
        n_tips: The number of tips that were compared.
    """

    rf: Float[np.ndarray, "*pair"]
    rf_normalized: Float[np.ndarray, "*pair"]
    branch_score: Float[np.ndarray, "*pair"]
    missing: Float[np.ndarray, "*pair"]
    extra: Float[np.ndarray, "*pair"]
    n_tips: Float[np.ndarray, "*pair"]


def _as_ensemble(trees: object) -> Ensemble[Any]:
    trees = (
        trees.trees if isinstance(trees, JointRuns) else trees.tree if isinstance(trees, JointRun) else trees
    )
    if isinstance(trees, SpeciesTree):
        return SpeciesTrees.of_one(trees)
    if isinstance(trees, OneOnTree):
        return trees.as_ensemble()
    if not isinstance(trees, Ensemble):
        raise TypeError(f"trees must be a result, a file, Newick text or a list of files, not {trees!r:.60}")
    return trees


def _as_text(trees: object) -> tuple[object, dict[str, str]]:
    """One gene tree as Newick text, with the species of its genes. Other trees stay as they are."""
    if isinstance(trees, GeneTree):
        newick, species = trees.newick(extant=True), {x.label: x.lineage for x in trees.reconciliation}
    elif isinstance(trees, Genealogy):
        newick, species = trees.newick(), trees.species
    else:
        return trees, {}
    if not newick.startswith("("):
        raise ValueError(f"{trees!r} has fewer than two extant genes to compare")
    return newick, species


def _within(trees: LabelledTrees, species: dict[str, str]) -> LabelledTrees:
    """The trees with the species of their genes, if any are given."""
    if not species:
        return trees
    names = text.strings([species.get(name, "") for name in trees.names.to_pylist()])
    return trees._replace(species=(names, trees.name))


def _grouped(written: object, other: Ensemble[Any] | None) -> list[list[ParsedTree]]:
    """The trees of files or text, shared out among the replicates of the ensemble that they go with."""
    if other is not None and (len(other) > 1 or has_gene_trees(other)):
        written = in_order_of_ids(written, other.replicate_ids.tolist())
    if other is not None and isinstance(written, list | tuple) and len(written) == len(other) > 1:
        return list(map(read_written, written))
    trees = read_written(written)
    if not trees:
        raise ValueError("the list of trees is empty")
    is_divided = other is not None and has_gene_trees(other) and len(other) and len(trees) % len(other) == 0
    size = len(trees) // len(other) if other is not None and is_divided else 1
    return [trees[start : start + size] for start in range(0, len(trees), size)]


def _labelled(side: _Side, rows: slice) -> LabelledTrees:
    if isinstance(side, list):
        return labelled_written(side[rows])
    return labelled_trees(side, side.take(np.arange(len(side))[rows]))


def _spellings(names: pa.Array) -> list[pa.Array]:
    """Names as they are, as our exports write them, and as other programs change them."""
    portable = text.portable(names)
    if portable.equals(names):
        return [names]
    return [names, portable, text.underscored(portable), pc.replace_substring(names, " ", "_")]


def _codes(ours: pa.Array, theirs: pa.Array) -> tuple[np.ndarray, np.ndarray, pa.Array]:
    """A code for each name of two lists, which is equal where they are, and the names with those codes."""
    own, other = ours.dictionary_encode(), theirs.dictionary_encode()
    known = pc.coalesce(*(pc.index_in(other.dictionary, each) for each in _spellings(own.dictionary)))
    known = known.fill_null(-1).to_numpy()
    known = np.where(known < 0, len(own.dictionary) + np.arange(len(known)), known)
    every = pa.concat_arrays([own.dictionary, other.dictionary])
    return own.indices.to_numpy().astype(np.int64), known[other.indices.to_numpy()], every


class _Named(NamedTuple):
    """The trees of both sides, whose tips have the column `name`: an index into `names`."""

    first: Clades
    second: Clades
    names: pa.Array
    by_species: bool


def _named(first: LabelledTrees, second: LabelledTrees, clades: list[Clades]) -> _Named:
    """Name the tips alike. Genes get the names of their species, unless their own are on both sides."""

    def named(by_species: bool) -> _Named:
        sides = [x.species if by_species and x.species else (x.names, x.name) for x in (first, second)]
        *codes, names = _codes(sides[0][0], sides[1][0])
        ours, theirs = (
            each._replace(tips=Table(each.tips.offsets, {"name": code[name[each.tips["node"]]]}))
            for each, code, (_, name) in zip(clades, codes, sides, strict=True)
        )
        return _Named(ours, theirs, names, by_species)

    own = named(False)
    if not (first.species or second.species):
        return own
    is_ours = np.zeros(len(own.names), bool)
    is_ours[own.first.tips["name"]] = True
    return own if is_ours[own.second.tips["name"]].any() else named(True)


class _Pairs(NamedTuple):
    """Which trees are compared: for each pair its replicate's row, its place there, and its two trees."""

    row: Int[np.ndarray, " pair"]
    place: Int[np.ndarray, " pair"]
    first: Int[np.ndarray, " pair"]
    second: Int[np.ndarray, " pair"]


def _pairs_in_order(
    first: np.ndarray, second: np.ndarray, rows: Bool[np.ndarray, " row"], start: int
) -> _Pairs:
    """Pair the trees of some rows in order, given how many each side has. A single tree goes with all."""
    sides = [np.broadcast_to(each, len(rows)) for each in (first, second)]
    fewest, most = np.minimum(*sides), np.maximum(*sides)
    if (odd := np.flatnonzero(rows & (fewest > 1) & (fewest < most))).size:
        raise ValueError(
            f"row {start + odd[0]:,} has {sides[0][odd[0]]:,} trees on one side and {sides[1][odd[0]]:,} on "
            "the other; give the same number, or one"
        )
    pairs = Table.of(most * (rows & (fewest > 0)), {})
    ours, theirs = (
        pairs.spread(np.broadcast_to(offsets_of(counts)[:-1], len(rows)))
        + pairs.places * pairs.spread(each > 1)
        for counts, each in zip((first, second), sides, strict=True)
    )
    return _Pairs(pairs.rows, pairs.places, ours, theirs)


def _pairs_by_name(
    named: _Named, first: np.ndarray, second: np.ndarray, start: int
) -> tuple[_Pairs, np.ndarray]:
    """Pair each tree of `second` with the one that has its first tip, in rows whose genes are distinct.

    Also gives the mask of those rows.
    """
    ours, theirs, tips = Table.of(first, {}), Table.of(second, {}), named.first.tips
    rows, names = tips.spread(ours.rows), named.second.tips["name"][named.second.tips.offsets[:-1]]
    found, repeats = places_among(rows << 32 | tips["name"], theirs.rows << 32 | names)
    is_distinct = (first > 1) & (np.bincount(rows[repeats], minlength=len(first)) == 0)
    chosen = np.flatnonzero(theirs.spread(is_distinct))
    if (lost := chosen[found[chosen] < 0]).size:
        name, row = named.names[names[lost[0]]].as_py(), start + theirs.rows[lost[0]]
        raise ValueError(
            f"the tip {name!r} is no extant gene of row {row:,}; is its tree of another replicate?"
        )
    trees = tips.rows[found[chosen]]
    if (twice := np.flatnonzero(np.bincount(trees) > 1)).size:
        raise ValueError(
            f"several trees are of family {ours.places[twice[0]]:,} in row {start + ours.rows[twice[0]]:,}; "
            "to compare them all with its true tree, give genome.gene_tree(family)"
        )
    return _Pairs(ours.rows[trees], ours.places[trees], trees, chosen), is_distinct


def _distances(named: _Named, pairs: _Pairs, rooted: bool, prune: bool, start: int) -> np.ndarray:
    """The fields of `TreeDistances` for some pairs, as the rows of one array."""
    first, second, count = named.first.take(pairs.first), named.second.take(pairs.second), len(pairs.row)
    ours, theirs = (each.tips.rows << 32 | each.tips["name"] for each in (first, second))
    found, repeats = places_among(ours, theirs)
    # A species with several genes in one tree gives no distance.
    is_ambiguous = np.zeros(count, bool)
    is_ambiguous[first.tips.rows[repeats]] = True
    is_ambiguous[second.tips.rows[places_among(theirs, theirs[:0])[1]]] = True
    theirs_kept, ours_kept = (found >= 0) & ~second.tips.spread(is_ambiguous), np.zeros(len(ours), bool)
    ours_kept[found[theirs_kept]] = True
    shared = np.diff(offsets_of(ours_kept)[first.tips.offsets])
    differ = ~is_ambiguous & (shared < np.minimum(first.tips.counts, second.tips.counts))
    if not prune and differ.any():
        pair = differ.argmax()
        one, other = (
            named.names[each.tips["name"][~kept & (each.tips.rows == pair)][0]].as_py()
            for each, kept in ((first, ours_kept), (second, theirs_kept))
        )
        raise ValueError(
            f"in row {start + pairs.row[pair]:,}, only one tree has the tip {one!r} and only the other has "
            f"{other!r}; to compare them on the tips that they share, give prune=True (--prune)"
        )
    first, second = first.pruned(ours_kept), second.pruned(theirs_kept)
    numbers = offsets_of(ours_kept)[found[theirs_kept]] - second.tips.spread(first.tips.offsets[:-1])
    inner, missing, extra, squares = differences(first, second, numbers, rooted)
    share = (missing + extra) / np.where(inner > 0, inner, np.nan)
    return np.where(shared > 0, [missing + extra, share, np.sqrt(squares), missing, extra, shared], np.nan)


def _compared(
    first: LabelledTrees,
    second: LabelledTrees,
    clades: list[Clades],
    by_name: bool,
    start: int,
    **options: bool,
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The rows, the places and the distances of all pairs in some replicates, a few pairs at a time."""
    named, rows = _named(first, second, clades), np.ones(max(len(first.counts), len(second.counts)), bool)
    groups = []
    if by_name and not named.by_species and len(first.counts) == len(second.counts):
        pairs, is_matched = _pairs_by_name(named, first.counts, second.counts, start)
        groups, rows = [pairs], ~is_matched
    for pairs in (*groups, _pairs_in_order(first.counts, second.counts, rows, start)):
        sizes = np.cumsum(
            named.first.branches.counts[pairs.first] + named.second.branches.counts[pairs.second]
        )
        cuts = np.flatnonzero(np.diff(sizes // _NODES_AT_A_TIME, prepend=-1))
        for low, high in pairwise([*cuts, len(sizes)]):
            some = _Pairs(*(column[low:high] for column in pairs))
            yield start + some.row, some.place, _distances(named, some, start=start, **options)


def _blocks(
    first: _Side, second: _Side | None
) -> Iterator[tuple[int, LabelledTrees, LabelledTrees, list[Clades]]]:
    """The first row of each block of replicates, its trees on both sides, and their clades."""
    single = _labelled(second, slice(1)) if second is not None and len(second) == 1 else None
    single_clades = single and clades_of(single.nodes)
    bounds = offsets_of(np.array([len(first)] if isinstance(first, list) else list(map(len, first.parts))))
    size = 1
    for low, high in pairwise(bounds.tolist()):
        # Stored parts are read once, and then worked on in blocks.
        ours, start = first[low:high], 0
        theirs = None if second is None or single else second[low:high]
        while start < high - low:
            rows = slice(start, start + size)
            own = _labelled(ours, rows)
            if second is None:
                assert isinstance(ours, OnTrees)
                other = labelled_trees(ours.given_trees, ours.trees_with(ours.tree_ids[rows]))
            else:
                other = single or _labelled(theirs or [], rows)
            yield low + start, own, other, [clades_of(own.nodes), single_clades or clades_of(other.nodes)]
            nodes = len(own.nodes.parent) + len(other.nodes.parent) * (single is None) + 1
            start, size = start + size, max(1, min(16 * size, len(own.counts) * _NODES_AT_A_TIME // nodes))


def tree_distances(
    first: object, second: object = None, *, rooted: bool = False, prune: bool = False
) -> TreeDistances:
    """The Robinson-Foulds and branch-score distances between many pairs of trees.

    Each side is a result, one of its replicates, one gene tree, a Newick or NEXUS file, such text, or a list
    of files or texts. Files may have trees without a root or lengths, with polytomies, and with support
    values.

    Replicates are paired row by row, and so are the gene trees within them. A single replicate or tree goes
    with all of the other side. Trees that were read are matched with gene families by the names of their
    genes, and files with `replicate_<id>` or `fam<id>` in their paths are put in order by those. Only extant
    and sampled tips count, and if one tree has just some tips of the other, both are compared on those.
    Against a tree of species, genes stand for their species, and a gene tree that has a species twice gets
    NaN.

    Args:
        first: The first trees, usually the true ones. Those of sequences are their phylograms.
        second: The trees to compare them with. By default, the species tree that each replicate ran on.
        rooted: Whether to compare clades. By default roots are ignored, and the splits are compared.
        prune: Whether to compare on their shared tips two trees that each have tips which the other lacks.
            By default that is an error, since it usually means that they do not belong together.

    Returns:
        Arrays with a row for each replicate, and for gene trees a column for each family or locus. If `first`
            is one replicate with gene trees, they have only that second axis.

    Example:
        >>> tree_distances("((A,B),(C,D),E);", "((A,C),(B,D),E); ((A,B),C,D,E);").rf.tolist()
        [4.0, 1.0]
    """
    options = {"rooted": true_or_false("rooted", rooted), "prune": true_or_false("prune", prune)}
    (first, our_species), (second, their_species) = _as_text(first), _as_text(second)
    known = [None if x is None or is_written(x) else _as_ensemble(x) for x in (first, second)]
    if first is None or (second is None and not isinstance(known[0], OnTrees)):
        raise TypeError(
            "give two sets of trees; only a level that ran on species trees has a default for the second"
        )
    ours: _Side = _grouped(first, known[1]) if known[0] is None else known[0]
    theirs: _Side | None = _grouped(second, known[0]) if is_written(second) else known[1]
    if theirs is not None and len(ours) != len(theirs) and 1 not in (len(ours), len(theirs)):
        raise ValueError(
            f"there are {len(ours):,} replicates or trees on one side and {len(theirs):,} on the other; give "
            "as many of each, or one, or a list with the file or files of each replicate"
        )
    # The side with more replicates leads, or else the one that was simulated.
    is_swapped = theirs is not None and (len(theirs), known[1] is not None) > (
        len(ours),
        known[0] is not None,
    )
    if theirs is not None and is_swapped:
        ours, theirs, our_species, their_species = theirs, ours, their_species, our_species
    found, width, by_name = [], 0, isinstance(theirs, list) and has_gene_trees(ours)
    for start, own, other, clades in _blocks(ours, theirs):
        own, other = _within(own, our_species), _within(other, their_species)
        found += list(_compared(own, other, clades, by_name, start, **options))
        width = max(width, own.counts.max(), other.counts[other.counts > 1].max(initial=0))
    has_columns = width > 1 or any(map(has_gene_trees, known))
    values = np.full((len(TreeDistances._fields), len(ours), width if has_columns else 1), np.nan)
    for rows, places, distances in found:
        values[:, rows, places] = distances
    if not has_columns:
        values = values[:, :, 0]
    elif isinstance(first, OneOnTree) and len(ours) == 1:
        values = values[:, 0]
    result = TreeDistances(*values)
    return result._replace(missing=result.extra, extra=result.missing) if is_swapped else result
