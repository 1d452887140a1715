"""Tells the *regime* of each branch of a phylogram, which selects its matrices among those of a model.

There is a regime for each clade with a model of its own, and within that for each family with profiles.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from zombi_jax.columns.ragged import Table
from zombi_jax.genomes.result import checked_family
from zombi_jax.rates.drivers import Clade
from zombi_jax.sequences.partitions import Partition
from zombi_jax.sequences.phylograms import Phylograms
from zombi_jax.trees.nodes import nodes_of
from zombi_jax.trees.rate_map import CladeStates, MapInputs

REGIME = "regime"  # the column of `Phylograms.lengths` that has it


def clades_of(partitions: Sequence[Partition]) -> list[Clade]:
    """The one `Clade` that the models of some partitions have, in a list that is empty if they have none."""
    distinct = {repr(each.model.clades): each.model.clades for each in partitions if each.model.clades}
    if len(distinct) > 1:
        raise ValueError("all partitions with models by clade need the same clades, in the same order")
    return list(distinct.values())


class Regimes(NamedTuple):
    """What the regime of a branch depends on.

    Attributes:
        by_clade: Whether there are clades, which are then the first driver of the rate map.
        families: The ids of the families with profiles of their own.
    """

    by_clade: bool = False
    families: tuple[int, ...] = ()

    @classmethod
    def of(cls, partitions: Sequence[Partition], names: dict[str, int], count: int) -> "Regimes":
        """The regimes of some partitions, in a run of up to `count` families, some with `names`."""
        families = tuple(checked_family(x, names, count) for each in partitions[:1] for x in each.families)
        if len(set(families)) < len(families):
            raise ValueError("profiles has the same family twice")
        return cls(bool(clades_of(partitions)), families)

    def marked(self, trees: Phylograms, map_inputs: MapInputs) -> Phylograms:
        """The same phylograms, with the column `REGIME` if branches differ in it."""
        if not (self.by_clade or self.families):
            return trees
        lengths, xp = trees.lengths, trees.lengths.xp
        regimes = xp.zeros(lengths.size, np.int32)
        if self.by_clade:
            species, rows = nodes_of(map_inputs.trees), map_inputs.tree_rows
            states = cast(CladeStates, map_inputs.drivers[0])(map_inputs.trees, species)
            if "lineage" in lengths.columns:
                regimes += states[lengths.spread(species.offsets[rows]) + lengths["lineage"]]
            else:
                regimes += Table(species.offsets, {REGIME: states}).take(rows)[REGIME]
        if self.families:
            places = np.full(max(self.families) + 2, len(self.families), np.int32)
            places[list(self.families)] = range(len(self.families))
            family = xp.clip(lengths.columns.get("family", 0), 0, len(places) - 1)
            regimes = regimes * (len(self.families) + 1) + xp.asarray(places)[family]
        return trees._replace(lengths=replace(lengths, columns=lengths.columns | {REGIME: regimes}))
