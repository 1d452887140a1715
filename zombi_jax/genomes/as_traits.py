"""Gene content along all branches, as a trait that can drive a rate: presence, copy number and completeness.

Each is a sum of the changes that the records of `log.GENES` make. A record changes a range of nodes in
preorder, so one running sum gives the values at all nodes. They also take the padded JAX arrays of one
replicate, as `columns.operations` describes.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from zombi_jax.columns.operations import order_of, row_sort_keys, sums_by
from zombi_jax.columns.part import PARAMETER, Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.errors import nearest
from zombi_jax.fixed_tree.result import TIP_COUNTS
from zombi_jax.genomes import log
from zombi_jax.genomes.forest import SpeciesIndex
from zombi_jax.genomes.profiles import gains_of, inherited_sums
from zombi_jax.trees.drivers import SWITCHES, VALUES

# The states of the trait that `presence_of` makes, and the layout of a trait that is a number.
STATES = "absent", "present"
LAYOUT = {"names": None, "states": None, "history": True, "events": ["switch"]}


class _Records:
    """The records of some families, or of all, by branch and then by time.

    Gains go first among ties, so that a replacement is no switch.

    Attributes:
        table: The records, with the columns `gain`, and `branch`: the entry of the target among `nodes`.
        nodes: A table with an entry for each node of each replicate that is complete.
    """

    def __init__(self, part: Part, species_index: SpeciesIndex, families: Sequence[int] | None) -> None:
        self._part, self._index, genes = part, species_index, part.tables[log.GENES]
        self._complete, xp = part.columns["status"] == 0, genes.xp
        genes = Table(genes.offsets, {name: genes[name] for name in ("time", "kind", "target", "family")})
        if families is not None:
            genes = genes.only(xp.isin(genes["family"], np.array(families)))
        counts = species_index.nodes.table.counts[species_index.trees] * self._complete
        self.nodes = Table.of(counts, {}, len(species_index.ranks))
        gains, branch = gains_of(genes), genes.masked(genes.spread(self.nodes.offsets[:-1]) + genes["target"])
        order = order_of(-gains)
        order = order[order_of(row_sort_keys(branch, genes["time"])[order])]
        columns = genes.columns | {"gain": gains, "branch": branch}
        self.table = Table(genes.offsets, {name: column[order] for name, column in columns.items()})

    def sums(
        self, changes: Int[np.ndarray, " record"]
    ) -> tuple[Int[np.ndarray, " node"], Int[np.ndarray, " record"]]:
        """The sum of the records' changes in the lineage at each node, and just after each record."""
        table, xp, branch = self.table, self.table.xp, self.table["branch"]
        totals, sums = inherited_sums(table, changes, self._index, self._complete)["sum"], offsets_of(changes)
        return totals, totals[branch] - (sums[xp.searchsorted(branch, branch, side="right")] - sums[1:])

    def flips(self, family: int) -> Int[np.ndarray, " record"]:
        """1 for each record with which a lineage gains a family, -1 if it loses the last copy, and else 0."""
        changes = self.table["gain"] * (self.table["family"] == family)
        after = self.sums(changes)[1]
        return (after > 0).astype(np.int32) - (after > changes)

    def trait(self, changes: Int[np.ndarray, " record"], unit: int | None) -> Part:
        """The part of a trait that is the sum of the records' changes over `unit`, or without one a state."""
        table, xp, (totals, after) = self.table, self.table.xp, self.sums(changes)

        def value(sums: np.ndarray, counts: np.ndarray | bool = True) -> np.ndarray:
            return (
                xp.where(counts, sums, -1).astype(np.int16)
                if unit is None
                else xp.where(counts, sums / unit, np.nan)
            )

        is_first = (table["kind"] == log.FOUNDER) | (table["kind"] == log.ROOT_COPY) | (table["time"] < 0)
        is_switch = changes != 0
        if unit is not None:
            is_first |= (table["target"] == 0) & (table["time"] == 0)
            # Changes at one time are one switch, so that no curve is read at a number that never held.
            keys, sums = row_sort_keys(table["branch"], table["time"]), offsets_of(changes)
            is_last = xp.searchsorted(keys, keys, side="right") == xp.arange(table.size) + 1
            is_switch = is_last & (sums[1:] != sums[xp.searchsorted(keys, keys)])
        switches = {"lineage": table["target"].astype(np.int32), "time": table["time"], "state": value(after)}
        history = Table(table.offsets, switches | {"at_split": xp.zeros(table.size, bool)}).only(
            is_switch & ~is_first
        )
        kept = ("replicate", "status", "tree", *TIP_COUNTS)
        columns = {
            name: x for name, x in self._part.columns.items() if name in kept or name.startswith(PARAMETER)
        }
        columns["start"] = value(sums_by(table.rows, len(table.counts), changes * is_first), self._complete)
        columns["switch"] = xp.where(self._complete, history.counts, -1)
        return Part(columns, {VALUES: Table(self.nodes.offsets, {"value": value(totals)}), SWITCHES: history})


def presence_of(part: Part, species_index: SpeciesIndex, family: int) -> Part:
    """Turn a part of genomes into the part of a discrete trait: whether a family is present."""
    records = _Records(part, species_index, [family])
    return records.trait(records.flips(family), None)


def copy_number_of(part: Part, species_index: SpeciesIndex, families: Sequence[int] | None) -> Part:
    """The same for the number of copies of some families together, or of all."""
    records = _Records(part, species_index, families)
    return records.trait(records.table["gain"], 1)


def completeness_of(part: Part, species_index: SpeciesIndex, families: Sequence[int]) -> Part:
    """The same for the share of some different families that are present."""
    records = _Records(part, species_index, families)
    first, *others = map(records.flips, families)
    return records.trait(sum(others, first), len(families))


def distinct_families(ids: Sequence[int]) -> tuple[int, ...]:
    """The ids of a set of families, after a check that it has some, and none twice."""
    if not ids or len(set(ids)) < len(ids):
        raise ValueError(f"a set of families needs one or more, and none twice, unlike {list(ids)!r:.80}")
    return tuple(ids)


def module_named(name: str, layout: Mapping[str, Any]) -> list[int]:
    """The ids of the families in a module of genomes that have this layout."""
    if name not in (modules := layout.get("modules") or {}):
        raise ValueError(
            nearest(name, modules, "module") + "; give family(..., module=...) to the genomes" * (not modules)
        )
    return modules[name]


def driver_named(text: str, as_number: bool, layout: Mapping[str, Any]) -> tuple[str, int | list[int] | None]:
    """What follows "genomes:" in a flag or a model file: the name of a method of `Genomes`, and its argument.

    `as_number` is whether a `Curve` reads it.
    """
    names, method = layout["families"], "copy_number" if as_number else "presence"
    if text in names or text.isdecimal():
        return method, names[text] if text in names else int(text)
    if text != "count" and not text.startswith("module:"):
        raise ValueError(nearest(text, names, "family"))
    if not as_number:
        raise ValueError(f"genomes:{text:.80} is a number, so DrivenBy needs a Curve for it")
    return (
        (method, None) if text == "count" else ("completeness", module_named(text.partition(":")[2], layout))
    )
