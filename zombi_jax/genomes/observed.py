"""A user's real genomes, with their tips in the order of a tree's."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from zombi_jax.genomes.chromosomes import TOPOLOGIES
from zombi_jax.labels import as_dict, match_names, some_names
from zombi_jax.ragged import Table
from zombi_jax.species.tree import SpeciesTree
from zombi_jax.species.trees import SpeciesTrees

_REVERSE = {1: 0, "+": 0, -1: 1, "-": 1}


class Chromosomes(NamedTuple):
    """For each chromosome a row of `gene` (twice the family, plus 1 if reversed), its tip and its shape."""

    genes: Table
    tip: np.ndarray
    circular: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class ObservedGenomes:
    """One real data set. `stats.summarize` treats it as an ensemble of one replicate.

    Attributes:
        profiles: Copy numbers by family and tip.
        families, tip_names: The names along those axes.
    """

    profiles: np.ndarray
    families: list[Any]
    tip_names: list[str]
    tree: SpeciesTree | None
    orders: Chromosomes | None = None

    def __repr__(self) -> str:
        return f"<ObservedGenomes: {len(self.families):,} families, {len(self.tip_names):,} tips>"


def one_tree(tree: Any) -> SpeciesTree:
    """A tree, or the only one of an ensemble."""
    if isinstance(tree, SpeciesTrees):
        if len(tree) != 1:
            raise ValueError(f"tree must be one tree, as in trees[0], and not {len(tree):,}")
        return tree[0]
    if not isinstance(tree, SpeciesTree):
        raise TypeError(f"tree must be a species tree, as from species.read_trees, not {tree!r:.80}")
    return tree


def tip_order(names: list[str], tree: SpeciesTree | None) -> list[int]:
    """Where each extant tip is among the names."""
    tips = names if tree is None else tree.tip_names
    places = match_names(names, tips)
    counts = Counter(places)
    if repeated := [
        name for name, place in zip(names, places, strict=True) if place >= 0 and counts[place] > 1
    ]:
        raise ValueError(f"the tip {repeated[0]!r} is there more than once")
    sides = {
        "only in the tree": [tip for place, tip in enumerate(tips) if place not in counts],
        "only in the data": [name for name, place in zip(names, places, strict=True) if place < 0],
    }
    if any(sides.values()):
        said = "; ".join(f"{side}: {some_names(each)}" for side, each in sides.items() if each)
        raise ValueError(f"the names differ from those of the tree's extant tips ({said})")
    return np.argsort(places).tolist()


def _coded(name: str, chromosomes: Any, families: dict[Any, int]) -> list[list[int]]:
    try:
        return [
            [2 * families.setdefault(family, len(families)) + _REVERSE[strand] for family, strand in genes]
            for genes in chromosomes
        ]
    except KeyError as error:
        raise ValueError(f"a strand must be 1, -1, '+' or '-', but {name!r} has {error}") from None
    except (TypeError, ValueError):
        raise TypeError(
            f"{name!r} must have a list of chromosomes, each a list of (family, strand)"
        ) from None


def _rings(name: str, topology: Any, count: int) -> list[bool]:
    own = topology
    if isinstance(topology, Mapping):
        own = topology.get(name) or [*topology.values(), None][match_names([name], topology)[0]]
    shapes = [own] * count if isinstance(own, str) else own
    if not isinstance(shapes, Sequence) or len(shapes) != count or any(x not in TOPOLOGIES for x in shapes):
        raise ValueError(
            f"topology must be 'linear' or 'circular', or one of them for each of the {count:,} chromosomes "
            f"of {name!r}, not {own!r:.80}"
        )
    return [shape == "circular" for shape in shapes]


def from_orders(orders: Mapping[str, Any], tree: Any = None, *, topology: Any) -> ObservedGenomes:
    """Real gene orders, for `stats.summarize`.

    Args:
        orders: By tip name, a list of chromosomes, each a list of `(family, strand)`. A family is any name or
            number, and a strand is 1, -1, "+" or "-".
        tree: The tips are put in the order of its `tip_names`.
        topology: "linear" or "circular", a list with one for each chromosome, or a dict of those by tip name.
    """
    orders, topology = as_dict(orders), as_dict(topology)
    if not isinstance(orders, Mapping):
        raise TypeError(f"orders must be a dict from tip names to chromosomes, not {orders!r:.80}")
    tree, given = None if tree is None else one_tree(tree), list(orders)
    names, families = [given[place] for place in tip_order(given, tree)], dict[Any, int]()
    genomes = [_coded(name, orders[name], families) for name in names]
    rings = [x for name, each in zip(names, genomes, strict=True) for x in _rings(name, topology, len(each))]
    chromosomes = [genes for genome in genomes for genes in genome]
    codes = np.array([gene for genes in chromosomes for gene in genes], np.int32)
    genes = Table.of(np.array([*map(len, chromosomes)], int), {"gene": codes})
    tips = np.arange(len(names)).repeat(np.array([*map(len, genomes)], int))
    profiles = np.zeros((len(families), len(names)), np.int32)
    np.add.at(profiles, (codes >> 1, genes.spread(tips)), 1)
    placed = Chromosomes(genes, tips, np.array(rings, bool))
    return ObservedGenomes(profiles, list(families), tree.tip_names if tree else names, tree, placed)
