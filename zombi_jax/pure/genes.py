"""Gene counts on a tree that may be traced."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.arrays import CountArrays, TreeArrays
from zombi_jax.engine.process import Change
from zombi_jax.engine.random import Level
from zombi_jax.engine.xla import get, put
from zombi_jax.errors import MAX_EVENTS, Status
from zombi_jax.execution import MAX_CAPACITY, whole_number
from zombi_jax.genomes.founders import checked_root_copies
from zombi_jax.genomes.independent import Independent, Params
from zombi_jax.genomes.log import LOSS
from zombi_jax.genomes.model import GenomeSimulator
from zombi_jax.genomes.numbers import Numbers
from zombi_jax.genomes.profiles import MAX_CELLS
from zombi_jax.models import GeneFamilies
from zombi_jax.pure.calls import OPTIONS, ROW, address_of, checking, one_row, refuse_modifiers
from zombi_jax.pure.given import checked_tree, status_on
from zombi_jax.pure.loops import Program, run
from zombi_jax.pure.roads import preorder, road_and_census
from zombi_jax.rates.modifiers import ByFamily, OnTotalDiversity
from zombi_jax.rates.rate import Modifier, Rate, checked_rate
from zombi_jax.species.fates import EXTANT
from zombi_jax.traced import is_traced


@dataclass(frozen=True)
class _Counting(Program):
    """As in `genomes.profiles`, a record marks two places, and the running sums of those are the counts.

    The extant tips, in preorder, have the last of `tips` rows. The road names a node by how many rows come
    before and after its own tips, so that 0 still stands for the root.
    """

    families: int
    tips: int

    def tables(self) -> Array:
        return jnp.zeros((self.tips + 1) * self.families, jnp.int32)

    def keep(self, params: Params, tables: Array, change: Change) -> Array:
        record = change.record
        gain = jnp.where(record["kind"] == LOSS, -1, 1) * change.logged
        for tip, sign in (record["target"][0], 1), (self.tips - record["target"][1], -1):
            cell = tip * self.families + record["family"]
            tables = put(tables, cell, get(tables, cell) + sign * gain)
        return tables

    def overflows(self, state: Any) -> Array:
        return state.family.id >= self.families


@partial(jax.jit, static_argnums=0)
def _count(
    program: _Counting, tree: TreeArrays, numbers: Numbers, address: Array, status: Array, max_events: int
) -> CountArrays:
    order, is_tip = preorder(tree), tree.fate == EXTANT
    road, census, fits = road_and_census(tree, order)
    marked = jnp.zeros(len(is_tip) + 1, jnp.int32).at[order.rank + 1].set(jnp.int32(is_tip))
    n_extant = is_tip.sum(dtype=jnp.int32)
    before = program.tips - n_extant + jnp.cumsum(marked)
    road = road._replace(node=jnp.stack([before[:-1], program.tips - before[road.below + 1]], axis=1))
    fits &= n_extant <= program.tips
    status = status_on(tree, jnp.where((status == 0) & ~fits, int(Status.SIZE_LIMIT), status))
    outcome, marks = run(program, Params(road, census, numbers), address, status, max_events)

    complete = outcome.status == 0
    places = before[order.rank[jnp.nonzero(is_tip, size=program.tips)[0]]]
    marks = marks.reshape(-1, program.families)
    counts = lax.scan(lambda total, row: (total + row,) * 2, jnp.zeros_like(marks[0]), marks)[1][places].T
    sizes = (jnp.where(complete, each, 0) for each in (outcome.summary[0], numbers.founders, n_extant))
    counts = jnp.where(complete & (jnp.arange(program.tips) < n_extant), counts, 0)
    return CountArrays(counts, *sizes, outcome.status)  # type: ignore[call-arg]


def _most_tips(tree: TreeArrays) -> int:
    if is_traced(tree.fate):
        return (len(tree.fate) + 1) // 2
    return max(1, int(np.sum(np.asarray(tree.fate) == EXTANT)))


def gene_counts(
    key: Any,
    tree: Any,
    *,
    families: int,
    tips: int | None = None,
    duplication: Any = 0.0,
    transfer: Any = 0.0,
    loss: Any = 0.0,
    origination: Any = 0.0,
    initial_families: Any = None,
    root_copies: Any = None,
    family_speed: Any = None,
    self_transfer: bool = False,
    depth: int = 1024,
    max_events: int = MAX_EVENTS,
) -> CountArrays:
    """Gene copies at the extant tips, as the `profiles` of `genomes.simulate_genomes_family`.

    The modifiers are `ByFamily` and `OnTotalDiversity`. A replicate that needs more than one of these three
    capacities gets the status `SIZE_LIMIT`.

    Args:
        families: The room for families, those that die out included.
        tips: The room for extant tips. By default a fixed tree's own, or the most for a traced, binary one.
        depth: The room for duplications and transfers in the ancestry of one gene.
    """
    rates = {"duplication": duplication, "transfer": transfer, "loss": loss, "origination": origination}
    root_copies = checked_root_copies(root_copies, None, initial_families, None)
    given = {"initial_families": initial_families, "root_copies": root_copies, "family_speed": family_speed}
    with checking() as verdict:
        tree = checked_tree(tree)
        own = GeneFamilies.of(
            **rates, **given, self_transfer=self_transfer, max_events=max_events, record="counts"
        )
        model = GenomeSimulator(own, OPTIONS)
        for name, rate in rates.items():
            if isinstance(rate, Rate | Modifier):
                refuse_modifiers(name, checked_rate(rate), [ByFamily, OnTotalDiversity])
        if model.is_coupled:
            raise ValueError("in a pure function, origination is PerLineage and the other rates are PerCopy")
        rooms = {"depth": depth, "families": families, "tips": _most_tips(tree) if tips is None else tips}
        depth, families, tips = (whole_number(name, x, 1, MAX_CAPACITY) for name, x in rooms.items())
        if families * tips > MAX_CELLS:
            raise ValueError(f"families x tips may be at most {MAX_CELLS:,}, not {families * tips:,}")
        # One row of the stack is for the founder.
        program = _Counting(Independent(False, bool(self_transfer)), depth + 1, Level.GENOMES, families, tips)
        status = verdict(model.numbers())
        return _count(program, tree, one_row(model.params(ROW)), address_of(key), status, max_events)
