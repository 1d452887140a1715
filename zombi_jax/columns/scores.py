"""`Scores`: the event counts and integrated propensities of runs, and their likelihood at any rates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from zombi_jax.columns.ragged import Table
from zombi_jax.errors import nearest
from zombi_jax.inputs.traced import in_jax, is_traced, namespace

SCORES = "scores"  # the name of the column that holds the engine's table, and of its entry in a layout


class Cells(NamedTuple):
    """Some cells of the engine's table, whose propensities all have a rate to one `power` as a factor.

    They are those of these channels in these strata. None stands for all.
    """

    channels: tuple[int, ...] | None
    strata: tuple[int, ...] | None = None
    power: float = 1.0


class ScoredRate(NamedTuple):
    """A number of a model that is a plain factor in some propensities, and in nothing else."""

    value: np.ndarray
    cells: tuple[Cells, ...]


ScoredRates: TypeAlias = dict[str, ScoredRate]
LAST_CHANNEL = (Cells((-1,)),)  # the cells that `with_last_channel` adds


def channel_rates(values: Mapping[str, np.ndarray]) -> ScoredRates:
    """The rates of a model that has one for each of its first channels, in this order."""
    return {name: ScoredRate(x, (Cells((index,)),)) for index, (name, x) in enumerate(values.items())}


def score_columns(table: np.ndarray | None, status: np.ndarray) -> dict[str, np.ndarray]:
    """The engine's table as the column of a part, with NaN in flagged rows. There is none without a table."""
    if table is None:
        return {}
    return {SCORES: namespace(table, status).where((status == 0)[:, None, None, None], table, np.nan)}


def summed_scores(rows: Table, table: Any) -> np.ndarray:
    """The tables of replicates, from those of their independent parts, which `rows` divides among them."""
    totals = np.zeros((len(rows.counts), *table.shape[1:]))
    np.add.at(totals, rows.rows, table[: rows.size])
    return totals


def with_last_channel(table: Any, own: Any) -> Any:
    """The table with a further channel, for events that were drawn apart. `own` is its first stratum."""
    xp = namespace(table, own)
    channel = xp.pad(own[: len(table), :, None, None], [(0, 0), (0, 0), (0, table.shape[2] - 1), (0, 0)])
    return xp.concatenate([table, channel], axis=-1)


def layout_of(rates: ScoredRates) -> dict[str, Any]:
    """The rates as JSON. A value that differs by replicate is left to the column of that parameter."""

    def listed(cells: Cells) -> list[Any]:
        return [list(x) if isinstance(x, tuple) else x for x in cells]

    return {
        name: {"value": None if value.ndim else float(value), "cells": list(map(listed, cells))}
        for name, (value, cells) in rates.items()
    }


def rates_in(layout: Mapping[str, Any], parameters: Mapping[str, np.ndarray]) -> ScoredRates:
    """The reverse of `layout_of`, given the parameters that differ by replicate."""

    def cells(listed: Sequence[Any]) -> Cells:
        return Cells._make(tuple(x) if isinstance(x, list) else x for x in listed)

    return {
        name: ScoredRate(
            parameters[name] if x["value"] is None else np.asarray(x["value"]), tuple(map(cells, x["cells"]))
        )
        for name, x in layout.items()
    }


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Scores:
    """All that the likelihood of some runs needs: their event counts and integrated propensities.

    They cover the complete path of the attempt that was accepted. Each array has a value for each replicate,
    which is NaN if that is flagged.

    Attributes:
        rates: The rates at which the runs were simulated, by name.
    """

    table: Float[Any, "*replicate 2 stratum channel"] = field(repr=False)
    rates: dict[str, Float[Any, "..."]]
    cells: tuple[tuple[str, tuple[Cells, ...]], ...] = field(repr=False, metadata={"static": True})

    @staticmethod
    def of(table: Any, rates: ScoredRates) -> "Scores":
        """The scores in the engine's table."""
        values = {name: rate.value for name, rate in rates.items()}
        return Scores(table, values, tuple((name, rate.cells) for name, rate in rates.items()))

    def _indices(self, cells: Cells) -> tuple[np.ndarray, ...]:
        axes = zip((cells.strata, cells.channels), self.table.shape[-2:], strict=True)
        return np.ix_(*(np.arange(size) if own is None else np.array(own, int) for own, size in axes))

    def _sum(self, which: int, cells: Sequence[Cells]) -> Any:
        table = self.table[..., which, :, :]
        return sum(x.power * table[..., *self._indices(x)].sum(axis=(-2, -1)) for x in cells)

    @property
    def counts(self) -> dict[str, Float[Any, "*replicate"]]:
        """For each rate, the events that it made. Proposals that were thinned out count too.

        Where a propensity has a rate to some power, as -1 for the coalescent's `size`, the count and the
        integral are multiplied by that power.
        """
        return {name: self._sum(0, cells) for name, cells in self.cells}

    @property
    def integrals(self) -> dict[str, Float[Any, "*replicate"]]:
        """For each rate, the integral of its propensity over the run.

        The count minus this is the *score*: the derivative of the log-likelihood in the rate's logarithm.
        """
        return {name: self._sum(1, cells) for name, cells in self.cells}

    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def log_likelihood(self, /, **rates: ArrayLike) -> Float[Any, "*replicate"]:
        """The log-likelihood of each run, up to terms that do not depend on the rates.

        `jax.grad` differentiates it with the run held fixed: in the rates given here and, in `pure`, in the
        traced rates of the simulation itself. It is NaN if a rate that was 0 is given another value.

        Args:
            **rates: Other values for some of the rates. The others keep those of the simulation.
        """
        if unknown := [name for name in rates if name not in self.rates]:
            raise ValueError(nearest(unknown[0], self.rates, "rate with a score named"))
        xp = namespace(self.table, *self.rates.values(), *rates.values())
        total, scale = 0.0, xp.ones(self.table.shape[-2:])
        for name, cells in self.cells:
            own = self.rates[name]
            new, old = xp.asarray(rates.get(name, own)), jax.lax.stop_gradient(own) if in_jax(own) else own
            count = self._sum(0, cells)
            total += count * xp.log(xp.where(count == 0, 1, new))
            if name not in rates and not is_traced(own):
                continue
            ratio = xp.where(old > 0, new / xp.where(old > 0, old, 1), xp.where(new == 0, 1, np.nan))
            for each in cells:
                is_own = np.zeros(self.table.shape[-2:], bool)
                is_own[self._indices(each)] = True
                scale = scale * xp.where(is_own, ratio[..., None, None] ** each.power, 1)
        return total - (scale * self.table[..., 1, :, :]).sum(axis=(-2, -1))
