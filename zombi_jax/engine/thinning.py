"""Thinning, which draws events exactly at a rate that changes all the time, or is costly to add up.

A process proposes events at an upper bound on their rate. At each proposal it works out the true rate, and
`is_kept` decides. A proposal that is not kept is a step in which nothing happens.

Where the rate has a user's curve as a factor, the bound is the user's word. So each step hands its `Reading`
of the curve to the engine, in `Change.reading`, and the engine stops a run in which the word is broken.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from zombi_jax.engine.aliases import AnyArray, BoolScalar, FloatScalar
from zombi_jax.engine.xla import select
from zombi_jax.errors import ModelError
from zombi_jax.inputs.checks import Ids

_ROUNDING = 1 + 1e-12  # a curve that reaches its bound may pass it by this factor in floating point


def is_kept(share: FloatScalar, rate: FloatScalar | float, bound: FloatScalar | float = 1.0) -> BoolScalar:
    """Whether an event that was proposed at the rate `bound` happens. `share` is a fresh uniform draw."""
    return share * bound < rate


class Reading(NamedTuple):
    """The value of a curve at one argument, and its bound. The three may also be arrays that broadcast."""

    argument: Float[AnyArray, "..."]
    value: Float[AnyArray, "..."]
    bound: Float[AnyArray, "..."]

    @property
    def is_valid(self) -> Bool[AnyArray, "..."]:
        """Whether the value is finite, and from 0 to the bound."""
        return (self.value >= 0) & (self.value <= self.bound * _ROUNDING) & (self.value < np.inf)

    def only_if(self, counts: BoolScalar) -> "Reading":
        """This reading, or one at its bound if the step has no use for it, as at a horizon."""
        return select(counts, self, Reading(self.argument, jnp.float64(1), jnp.float64(1)))

    def require_valid(self, ids: Ids | None = None) -> None:
        """Raise for the first value that is not valid. `ids` are the replicates along the first axis."""
        argument, value, bound = np.broadcast_arrays(*map(np.atleast_1d, self))
        for at in map(tuple, np.argwhere(~Reading(argument, value, bound).is_valid)[:1]):
            found = f"a curve is {value[at]:.10g} at {argument[at]:.10g}"
            where = "" if ids is None else f" in replicate {ids[at[0]]}"
            if bound[at] < value[at] < np.inf:
                raise ModelError(
                    f"{found}{where}, which is above its bound of {bound[at]:.10g}; raise the bound, "
                    "or let the curve level off below it"
                )
            raise ModelError(f"{found}{where}, but a factor on a rate must be finite and at least 0")


def first_bad(readings: Iterable[Reading | None]) -> Reading | None:
    """The reading that a step reports: the first that is not valid, or else any. None if there is none."""
    found = [each for each in readings if each is not None]
    return reduce(lambda first, other: select(first.is_valid, other, first), found) if found else None


@partial(jax.tree_util.register_dataclass, data_fields=["bound", "parameters"], meta_fields=["function"])
@dataclass(frozen=True)
class BoundedCurve:
    """A curve among the `params` of a process. Only its function selects the compiled program.

    Attributes:
        function: Gives the value from the argument and the parameters. It must be hashable.
        bound: No value may pass it. It is infinite if the curve has none.
    """

    function: Callable[[Any, Mapping[str, Any]], Any]
    bound: Float[AnyArray, "*replicate"]
    parameters: dict[str, Float[AnyArray, "*replicate"]]

    def read(self, argument: FloatScalar) -> Reading:
        """The reading at one argument, for the numbers of one replicate."""
        value = self.function(argument, self.parameters)
        return Reading(jnp.asarray(argument, jnp.float64), jnp.asarray(value, jnp.float64), self.bound)
