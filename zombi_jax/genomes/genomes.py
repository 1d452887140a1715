"""An ensemble of genomes."""

from functools import cached_property
from numbers import Integral
from operator import itemgetter
from os import PathLike
from typing import ClassVar

import numpy as np

from zombi_jax.along.ensemble import OnTrees
from zombi_jax.genomes.forest import Forest, Hosts, copy_counts, hosts_of, whole_forest
from zombi_jax.genomes.genome import Genome
from zombi_jax.genomes.log import GENES, PROFILES
from zombi_jax.genomes.presence import LAYOUT, presence_of
from zombi_jax.genomes.profiles import blank_profiles, fill_profiles, profiles_of
from zombi_jax.genomes.turnover import turnover_note
from zombi_jax.ragged import Table, offsets_of
from zombi_jax.results.contents import Contents
from zombi_jax.results.part import Part, whole
from zombi_jax.results.summary import Reader, describe
from zombi_jax.species.nodes import nodes_of
from zombi_jax.traits.traits import Traits


def checked_family(family: int | str, names: dict[str, int], count: int) -> int:
    """The id of a family that is given by its id or its name."""
    if isinstance(family, str):
        if family not in names:
            known = f"the names are {str(list(names))[1:-1]:.300}" if names else "none has a name"
            raise ValueError(f"there is no family {family!r}; {known}")
        return int(names[family])
    if not isinstance(family, Integral) or isinstance(family, bool):
        raise TypeError(f"a family is an id or a name, not {family!r:.80}")
    if not 0 <= int(family) < count:
        raise ValueError(f"there is no family {family}; there are {count:,} families, numbered from 0")
    return int(family)


class Genomes(OnTrees[Genome]):
    """Genomes on trees."""

    level = "genomes"
    _holders: ClassVar = {"[0]": Genome}

    def _one(self, part: Part) -> Genome:
        return Genome(part, self)

    @property
    def n_families(self) -> np.ndarray:
        """The families that were ever born, founders included, or -1 in a flagged row."""
        return self._column("families")

    def family_id(self, family: int | str) -> int:
        """The id of a family that is given by its id or its name. Some replicate must have it."""
        return checked_family(family, self.layout["families"], int(self.n_families.max(initial=0)))

    @cached_property
    def copy_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the nodes of its gene trees, and the extant copies among them."""
        self.require("gene trees")
        counts = [copy_counts(part.tables[GENES], self.hosts_of(part)) for part in map(whole, self._parts)]
        return tuple(np.concatenate(counts, axis=1))

    def require(self, wanted: str, ordered: bool = False) -> None:
        """Make sure that the run has the history, and perhaps the order, that something needs."""
        if ordered and not self.layout["ordered"]:
            raise ValueError(f"only simulate_genomes_ordered (--resolution ordered) gives {wanted}")
        if not self.layout["history"]:
            raise ValueError(
                f"record='counts' keeps only profiles and event counts; for {wanted}, run the same seed "
                "with record='history'"
            )

    def hosts_of(self, part: Part) -> Hosts:
        """The species trees of the rows of one of its parts, each once."""
        distinct, rows = np.unique(part.columns["tree"], return_inverse=True)
        return hosts_of(nodes_of(self.trees_with(distinct)), rows)

    def forest_of(self, part: Part, hosts: Hosts | None = None) -> Forest:
        """The gene trees of the rows of one of its parts."""
        self.require("gene trees")
        return whole_forest(
            part.tables[GENES], part.columns["families"].clip(0), hosts or self.hosts_of(part)
        )

    def presence_named(self, text: str) -> Traits:
        """The `presence` of the family that a name or a number in a command or a model file stands for."""
        return self.presence(int(text) if text.isdecimal() and text not in self.layout["families"] else text)

    def presence(self, family: int | str) -> Traits:
        """Whether each lineage has a copy of a family, at every moment, as a trait that can drive a rate."""
        self.require("the presence of a family")
        number = self.family_id(family)
        parts = [presence_of(part, self.hosts_of(part), number) for part in map(whole, self._parts)]
        origin = self._origin._replace(
            level=Traits.level,
            model={"presence": repr(family if isinstance(family, str) else number)} | self.model,
            layout=LAYOUT | {key: self.layout[key] for key in ("depth", "streams") if key in self.layout},
        )
        return Traits(parts, origin, **self._inputs)

    def counts_of(self, part: Part, hosts: Hosts | None = None) -> np.ndarray:
        """The profiles of the rows of one of its parts, flat and end to end."""
        if PROFILES in part.tables:
            return part.tables[PROFILES]["count"]
        families = part.columns["families"].clip(0)
        return profiles_of(part.tables[GENES], families, hosts or self.hosts_of(part))["count"]

    @cached_property
    def profiles(self) -> np.ndarray:
        """Copy numbers by replicate, family and extant tip. Past `n_families` and `n_extant` they are 0."""
        shape = len(self), int(self.n_families.max(initial=0)), int(self.n_extant.max(initial=0))
        padded = blank_profiles(shape)
        for start, part in zip(self._starts, map(whole, self._parts), strict=False):
            fill_profiles(padded[start:], part, self.counts_of(part))
        padded.flags.writeable = False
        return padded

    def export(
        self,
        directory: str | PathLike[str],
        *,
        replicates: int | range | None = None,
        folders: bool = False,
        overwrite: bool = False,
    ) -> int:
        """Write TSV, Newick and XML files, as `SpeciesTrees.export` does."""
        from zombi_jax.genomes.export import export_genomes

        return export_genomes(self, directory, replicates, folders, overwrite)

    def _profile_table(self, part: Part) -> Table:
        """A line for each family in each extant tip that has it."""
        from zombi_jax.species.tables import tip_table

        distinct, trees = np.unique(part.columns["tree"], return_inverse=True)
        tips, widths = tip_table(self.trees_with(distinct)), part.columns["n_extant"]
        offsets, counts = offsets_of(part.columns["families"] * widths), self.counts_of(part)
        cells = np.flatnonzero(counts)
        lines = Table(np.searchsorted(cells, offsets), {})
        family, tip = np.divmod(cells - offsets[lines.rows], widths[lines.rows])
        names = tips["tip"].take(tips.offsets[trees[lines.rows]] + tip)
        return Table(lines.offsets, {"family": family, "tip": names, "count": counts[cells]})

    def _contents(self) -> Contents:
        return Contents(
            arrays={"profiles": lambda: self.profiles},
            axes={"profiles": ("family", "tip")},
            labels={"tip": self._tip_names},
            tables={"profiles": self._profile_table},
        )

    def __repr__(self) -> str:
        names = ["families", *(name for name in self.layout["events"] if name in self.model)]
        rows: dict[str, Reader] = {
            name.replace("chromosome_", "chr. ")[:12]: itemgetter(name) for name in names
        }
        return describe(self, "genome run", names, rows, {}) + turnover_note(self)
