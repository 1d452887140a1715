"""Keeps each replicate's event counts and integrated propensities, from which gradients and weights follow.

The likelihood of a path depends on a rate only through these two. They are kept in a table by *stratum* and
channel. A stratum is whatever selects among the rates of one channel, such as an epoch or a state.

A proposal that is thinned out, and any other event that does nothing, counts in both. That is exact as long
as the chance of keeping it does not depend on the rate.
"""

from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
from jaxtyping import Float

from zombi_jax.engine.aliases import AnyArray, FloatScalar, IntScalar
from zombi_jax.engine.step import Propensities

# The counts, and then the integrals.
ScoreTable: TypeAlias = Float[AnyArray, "*replicate 2 stratum channel"]


class ScoreTerms(NamedTuple):
    """What one step adds to the table.

    Attributes:
        channel: The channel whose count goes up, or `HORIZON` for none.
        propensities: The rates that held during the step.
        stratum, strata: The row of the table, and how many there are. None stands for the only one.
    """

    channel: IntScalar
    propensities: Propensities
    stratum: IntScalar | None = None
    strata: int = 1

    def empty_table(self) -> ScoreTable:
        return jnp.zeros((2, self.strata, len(self.propensities)))

    def added_to(self, table: ScoreTable, holding_time: FloatScalar) -> ScoreTable:
        """The table after a step that lasted so long."""
        rates = jnp.asarray(self.propensities, jnp.float64)
        gain = jnp.stack([jnp.arange(len(rates)) == self.channel, rates * holding_time])[:, None]
        if self.stratum is None:
            return table + gain
        return table + gain * (jnp.arange(self.strata) == self.stratum)[:, None]
