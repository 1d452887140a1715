"""The likelihood of dated trees, under birth-death rates that depend on time alone.

In the terms of `reconstructed`, the chance that a lineage leaves exactly one sampled tip is `w / F**2`. The
density of a tree has that factor for each lineage that it starts with, and `birth * w / F**2` for each split.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from zombi_jax.columns.operations import sums_by
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.xla import require_x64
from zombi_jax.errors import LengthError, ParameterError
from zombi_jax.inputs.checks import common_length, rows_of
from zombi_jax.inputs.traced import is_traced, namespace
from zombi_jax.models import BirthDeath
from zombi_jax.models.kinds import Choice
from zombi_jax.rates.epochs import Skyline
from zombi_jax.rates.rate import RateLike
from zombi_jax.species.reconstructed import Descent, descents
from zombi_jax.species.result import SpeciesTree, SpeciesTrees, as_trees
from zombi_jax.trees.nodes import EXTANT, are_phylograms, nodes_of
from zombi_jax.trees.traversal import complete_traversal, leads_to

_BLOCK = 2**16  # nodes that NumPy works on at a time, so that they stay in the cache
_CONDITIONS = Choice("survival", "n_extant", "none")


class _Dates(NamedTuple):
    """All that the likelihood needs of some trees.

    Attributes:
        splits: The `time` of each split of the extant trees, since their start. A crown is left out.
        age: The time from the start to the present. It is NaN for a flagged tree.
        tips: The number of extant tips.
    """

    splits: Table
    age: Float[np.ndarray, " tree"]
    tips: Int[np.ndarray, " tree"]


def _dates_of(part: Part, crown: bool) -> _Dates:
    """The dates of the extant trees of a part. A node with `k` daughters counts as `k - 1` splits."""
    nodes, ids = nodes_of(part), part.columns["replicate"]
    if are_phylograms(part):
        raise ValueError("the likelihood needs dated trees, but these were read with ragged='keep'")
    if (nodes.fate > EXTANT).any():
        raise ValueError(
            f"the likelihood is that of tips at the present, but tree {ids[nodes.tree[nodes.fate.argmax()]]} "
            "has earlier samples"
        )
    survives = nodes.fate == EXTANT
    is_extant = (survives | (nodes.child >= 0)).all()
    survives = np.ones_like(survives) if is_extant else leads_to(survives, complete_traversal(nodes))
    daughters = np.bincount(nodes.parent[survives] + 1, minlength=len(survives) + 1)[1:]
    counts = np.maximum(daughters - 1, 0)
    splits = Table(offsets_of(counts)[nodes.offsets], {"time": nodes.end.repeat(counts)})
    # Parents come before their daughters, so the first split of a tree is its crown.
    has_crown, first, stems = splits.counts > 0, splits.offsets[:-1], np.zeros(len(part))
    stems[has_crown] = splits["time"][first[has_crown]]
    if crown:
        splits = Table(splits.offsets, {"time": splits["time"] - splits.spread(stems)}).only(
            splits.places > 0
        )
    elif (bare := has_crown & (stems == 0)).any():
        raise ParameterError(f"tree {ids[bare.argmax()]} has no stem, so it needs start='crown'", "start")
    return _Dates(splits, part.columns["age"] - crown * stems, part.columns["n_extant"])


def _of_splits(splits: Table, skyline: Skyline, at_ends: Descent) -> np.ndarray:
    """For each row, the sum of the logarithms of the factors of its splits."""
    xp, rows, times = namespace(*skyline, *at_ends), splits.rows, splits["time"]

    def by_split(table: np.ndarray, epoch: np.ndarray | int) -> np.ndarray:
        return xp.asarray(table)[rows if len(table) > 1 else 0, epoch]

    epoch = np.zeros(len(times), np.int32)
    for column in range(skyline.ends.shape[1] - 1):
        end = by_split(skyline.ends, column)
        epoch = epoch + ((end < times) | (end == 0))
    end, birth, death = (by_split(table, epoch) for table in skyline[:3])
    descent = Descent(*(by_split(table, epoch) for table in at_ends)).earlier(birth, death, end - times)
    return sums_by(rows, len(splits.counts), xp.log(birth) + descent.log_one_tip)


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def _of_rows(model: BirthDeath, rows: slice, dates: _Dates, condition: str) -> np.ndarray:
    """The log-likelihood of some rows, given the dates of the tree of each."""
    is_flagged, founders = np.isnan(dates.age), 1 + model.crown
    skyline = Skyline.of(model.birth, model.death, model.pulses, rows)
    skyline = skyline.until(np.where(is_flagged, 1, dates.age), model.from_present)
    at_ends, origin = descents(skyline, rows_of(model.sampling, rows))
    xp, of_splits = namespace(*origin), _of_splits(dates.splits, skyline, at_ends)
    density = found = of_splits + founders * origin.log_one_tip
    if condition == "survival":
        found = of_splits - founders * origin.log_f
    elif condition == "n_extant":
        # The crown may stand between any two neighbouring tips.
        crowns = np.maximum(dates.tips - 1, 1) if model.crown else 1
        found = (
            of_splits - xp.where(dates.splits.counts, dates.splits.counts * origin.log_h, 0) - np.log(crowns)
        )
    found = xp.where((density == -np.inf) | (dates.tips < founders), -np.inf, found)
    if condition == "none" and not model.crown and (is_empty := dates.tips == 0).any():
        found = xp.where(is_empty, xp.log(xp.where(is_empty, origin.p0, 1)), found)
    return xp.where(is_flagged, np.nan, found)


def log_likelihood(
    trees: SpeciesTrees | SpeciesTree,
    birth: RateLike,
    death: RateLike = 0.0,
    *,
    sampling: ArrayLike = 1.0,
    mass_extinctions: Sequence[tuple[ArrayLike, ArrayLike]] | Mapping[float, ArrayLike] | None = None,
    times_from: str = "origin",
    start: str = "stem",
    condition: str = "survival",
) -> Float[np.ndarray, " row"]:
    """The log-likelihood of each extant tree, under the model that `simulate_species_tree` simulates.

    It is the density of the node times and of the *oriented* tree, whose daughters have an order and whose
    tips have no names, given its age. For a tree of `n` named tips, add `log(2**(n - 1) / n!)`. A polytomy
    counts as several splits at one time. A tree that cannot arise has `-inf`, and a flagged row NaN.

    Any number may be an array. Given K trees, row `i` is then of tree `i % K`. The numbers may also be
    traced by `jax.grad`, `jit` or `vmap`, with 64-bit numbers turned on.

    Args:
        trees: Dated trees whose samples are all at the present. Extinct and unsampled lineages are ignored.
        birth, death: The rates per lineage. `OnTime` is the only modifier that they may have.
        sampling, mass_extinctions, times_from: As in `simulate_species_tree`.
        start: "stem" starts the process at the top of each tree's stem. "crown" starts it with two lineages
            at the first split, which is then the origin, and ignores any stem.
        condition: "survival" conditions on a sampled tip from each of the first lineages, "n_extant" on the
            number of tips, and "none" on nothing.

    Example:
        >>> from zombi_jax.species import parse_trees
        >>> log_likelihood(parse_trees("((a:1,b:1):2,c:3);"), [0.5, 1.0], start="crown").round(3)
        array([-4.193, -7.   ])
    """
    trees, condition = as_trees(trees), _CONDITIONS.checked("condition", condition)
    keywords = {"sampling": sampling, "mass_extinctions": mass_extinctions, "times_from": times_from}
    model = BirthDeath.of(birth=birth, death=death, start=start, total_time=np.finfo(float).max, **keywords)
    if obstacle := model.obstacle():
        raise ValueError(
            f"the likelihood needs per-lineage rates that depend on time alone, but {obstacle}; the package "
            "inference fits any model by simulation"
        )
    if model.has_smooth_time:
        raise ValueError(
            "the likelihood has no closed form with Exponential or a curve of time; the package inference "
            "fits any model by simulation"
        )
    name, count = common_length(model.numbers()) or ("", len(trees))
    if count % len(trees):
        raise LengthError(
            f"{name} has {count:,} values, which is no multiple of the {len(trees):,} trees", name
        )
    pieces = [_dates_of(part, model.crown) for part in trees.pieces(_BLOCK)]
    splits = Table.join([each.splits for each in pieces])
    age, tips = (np.concatenate([each[field] for each in pieces]) for field in (1, 2))
    step = max(1, _BLOCK * len(trees) // (splits.size + len(trees)))
    if is_traced(*model.numbers().values()):
        require_x64()
        step = count
    blocks = []
    for first in range(0, count, step):
        own = np.arange(first, min(first + step, count)) % len(trees)
        dates = _Dates(splits.take(own), age[own], tips[own])
        blocks.append(_of_rows(model, slice(first, first + step), dates, condition))
    return namespace(*blocks).concatenate(blocks)
