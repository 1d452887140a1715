"""Live drivers, by which the parts of a joint run read each other while they are simulated.

A *live driver* is something about a lineage that the run itself keeps up to date, under a name:

    "trait", "traits:<name>": the state or the value of a trait
    "genomes:<family>": the number of copies of a family, or whether it is present
    "genomes:count": the number of genes
    "genomes:module:<name>": the share of a set of families that is present

Each `DrivenBy` that names one is a *link*. A run says which drivers it has, and `links_of` resolves the links
of any of its rates. A driver that changes only at events gives a factor on the lineage's weight. One that
diffuses changes all the time, so events are proposed at the bound of its curve, and are then thinned.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import mul
from typing import Any, NamedTuple, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from zombi_jax.engine.aliases import AnyArray, FloatScalar
from zombi_jax.engine.thinning import BoundedCurve, Reading, first_bad
from zombi_jax.engine.xla import get
from zombi_jax.errors import ParameterError
from zombi_jax.inputs.labels import some_names
from zombi_jax.rates.curves import DrivenByCurve
from zombi_jax.rates.drivers import DrivenBy
from zombi_jax.rates.rate import Modifier, Rate


class LiveDriver(NamedTuple):
    """One of the drivers that a joint run has.

    Attributes:
        name: What `DrivenBy` calls it.
        states: The states that a dict of factors may name, or None. The driver's value is the index of its
            state, and a value past the last counts as the last. So any number of copies is "present".
        is_number: Whether a `Curve` may read its value.
        diffuses: Whether it changes between events.
    """

    name: str
    states: tuple[str | int, ...] | None = None
    is_number: bool = False
    diffuses: bool = False


@partial(jax.tree_util.register_dataclass, data_fields=["response"], meta_fields=["driver"])
@dataclass(frozen=True)
class Link:
    """One `DrivenBy` of a live driver. Its `response` is the factor in each state, or a curve."""

    driver: LiveDriver
    response: Float[AnyArray, "*replicate state"] | BoundedCurve


class Links(NamedTuple):
    """The links of one rate, as a part of a process's `params`.

    On the host, their numbers have a row for each replicate or one for all. `values` are those of one lineage
    inside compiled code, by the name of the driver. A `Reading` that comes back goes into `Change.reading`.
    """

    jumping: tuple[Link, ...]
    diffusing: tuple[Link, ...]

    @property
    def bound(self) -> Any:
        """The factor at which events are proposed for the drivers that diffuse."""
        return reduce(mul, (link.response.bound for link in self.diffusing), 1.0)

    def factor(self, values: Mapping[str, Array]) -> tuple[FloatScalar, Reading | None]:
        """The factor of the drivers that change only at events, which belongs in the lineage's weight."""
        return _product(self.jumping, values)

    def thinned_factor(self, values: Mapping[str, Array]) -> tuple[FloatScalar, Reading | None]:
        """The factor of the drivers that diffuse. Its share of `bound` is the chance to keep a proposal."""
        return _product(self.diffusing, values)

    def by_state(self, driver: LiveDriver) -> Float[np.ndarray, "#replicate state"]:
        """On the host, the factor of the dicts that read this driver, in each of its states."""
        tables = (x.response for x in self.jumping if x.driver == driver)
        ones = np.ones((1, len(driver.states or ())))
        return reduce(mul, (table for table in tables if not isinstance(table, BoundedCurve)), ones)


def _product(links: Sequence[Link], values: Mapping[str, Array]) -> tuple[FloatScalar, Reading | None]:
    factor, readings = jnp.float64(1), []
    for link in links:
        value = values[link.driver.name]
        if isinstance(link.response, BoundedCurve):
            readings.append(link.response.read(jnp.asarray(value, jnp.float64)))
            factor = factor * readings[-1].value
        else:
            factor = factor * get(link.response, jnp.minimum(value, len(link.response) - 1))
    return factor, first_bad(readings)


def is_live(modifier: Modifier) -> TypeGuard[DrivenBy | DrivenByCurve]:
    """Whether a modifier is a `DrivenBy` that names its driver, and is not given a finished one."""
    return isinstance(modifier, DrivenBy | DrivenByCurve) and isinstance(modifier.source, str)


def live_names(rates: Iterable[Rate]) -> list[str]:
    """The names of the live drivers that some rates read, each once, in order of first use."""
    return list(dict.fromkeys(each.source for rate in rates for each in rate.modifiers if is_live(each)))


def without_live(rate: Rate) -> Rate:
    """A rate without its links, which leaves what a rate map or a growing tree knows by itself."""
    return Rate(rate.base, rate.scope, tuple(each for each in rate.modifiers if not is_live(each)))


def _link(modifier: DrivenBy | DrivenByCurve, drivers: Sequence[LiveDriver], rows: slice) -> Link:
    name = modifier.source
    if (driver := next((each for each in drivers if each.name == name), None)) is None:
        known = some_names([each.name for each in drivers])
        raise ValueError(f"is driven by {name!r:.80}, but the drivers of this joint run are {known}")
    if isinstance(modifier, DrivenBy):
        if driver.states is None:
            raise ValueError(f"reads {name!r} through a dict, but that is a number, which needs a Curve")
        try:
            return Link(driver, modifier.factors(driver.states, rows))
        except ValueError as error:
            raise ValueError(f"reads {name!r}: {error}") from None
    if not driver.is_number:
        raise ValueError(f"reads {name!r} through a Curve, but that has states, which need a dict of factors")
    if driver.diffuses and modifier.curve.bound is None:
        raise ValueError(
            f"reads the continuous {name!r}, so its Curve needs a bound: a number that it never passes"
        )
    return Link(driver, modifier.curve.params(rows))


def links_of(keyword: str, rate: Rate, drivers: Sequence[LiveDriver], rows: slice = slice(0, 1)) -> Links:
    """Check the links of the rate of `keyword`, and arrange them for the replicates `rows`."""
    try:
        links = [_link(each, drivers, rows) for each in rate.modifiers if is_live(each)]
    except ValueError as error:
        raise ParameterError(f"{keyword} {error}", keyword) from None
    return Links(*(tuple(x for x in links if x.driver.diffuses == diffuses) for diffuses in (False, True)))
