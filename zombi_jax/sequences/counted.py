"""Shares the steps that `proposals` has counted on a branch out among the sites of an alignment.

Each step falls on a uniform site. It is void unless that site is as fast as a uniform share of the highest
speed, and otherwise it is one step of the matrix `R` (see `draws`). All the blocks of an alignment draw the
same steps, and each makes those that fall on its own sites.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int, UInt64

from zombi_jax.engine.aliases import AnyArray, BoolScalar, FloatScalar, IntScalar
from zombi_jax.engine.random import as_uniform, word_at
from zombi_jax.engine.xla import get, put, when, without_open_loops
from zombi_jax.sequences.draws import SITE_BITS

_STAGE = 16  # the steps that a block makes at a time without open loops


class Counted(NamedTuple):
    """What a block needs to know of its whole alignment, if the lengths of its branches stand for counts.

    Attributes:
        key: The key of its replicate's steps.
        first: The block's first site in the alignment.
        sites, speed: As in `Proposals`.
    """

    key: UInt64[AnyArray, "..."]
    first: Int[AnyArray, "..."]
    sites: Int[AnyArray, "..."]
    speed: Float[AnyArray, "..."]

    def stepped(
        self,
        step: Callable[[IntScalar, FloatScalar, Array, Array], Array],
        branch: UInt64[Array, ""],
        length: FloatScalar,
        size: IntScalar,
        made: IntScalar,
        sequence: Int[Array, " site"],
    ) -> tuple[Int[Array, " site"], IntScalar, BoolScalar]:
        """Make the next steps of a branch. Gives the sequence, the steps now made, and whether those are all.

        Args:
            step: Gives a site's new state from the site, the speed that it needs, a share, and its state.
            branch: The address of the branch within the replicate.
            size: The number of sites in the block. The last place of `sequence` is no site.
            made: The steps that earlier calls have made.
        """
        key, count = word_at(self.key, branch), jnp.rint(length * (self.sites * self.speed)).astype(jnp.int32)

        def turn(number: IntScalar, sequence: Array) -> Array:
            place, level, share = (word_at(key, 3 * jnp.uint64(number) + index) for index in range(3))
            site = jnp.int32(as_uniform(place) * self.sites) - self.first
            is_own = (site >= 0) & (site < size) & (number < count)
            site = jnp.where(is_own, site, len(sequence) - 1)
            speed = as_uniform(level) * self.speed
            state = when(is_own, lambda x: step(site, speed, share >> SITE_BITS, x), get(sequence, site))
            return put(sequence, site, state)

        if not without_open_loops.value:
            return lax.fori_loop(made, count, turn, sequence), count, jnp.bool_(True)
        sequence = lax.fori_loop(0, _STAGE, lambda index, x: turn(made + index, x), sequence)
        return sequence, made + _STAGE, made + _STAGE >= count
