"""Seeds derived from other seeds, and the uniform numbers from which a prior's values are made."""

from hashlib import blake2b

import jax
import numpy as np
from jax import Array

from zombi_jax.engine.devices import in_blocks
from zombi_jax.engine.random import Level, Stream, open_streams, uniform
from zombi_jax.inputs.attempts import AttemptSeeds, seeds_for


def seed_from(*parts: int | str | bytes) -> int:
    """Derive a seed by hashing. The same parts give the same seed, and any other parts an unrelated one.

    Args:
        parts: Numbers, text or bytes, such as a seed and a word: `seed_from(seed, "second")`.
    """
    for place, part in enumerate(parts):
        if isinstance(part, AttemptSeeds):
            return part.mapped(lambda seed, at=place: seed_from(*parts[:at], seed, *parts[at + 1 :]))
    plain = tuple(x.item() if isinstance(x, np.generic) else x for x in parts)
    return int.from_bytes(blake2b(repr(plain).encode(), digest_size=8).digest(), "little")


def attempt_seed(seed: int, attempt: int) -> int:
    """The seed that all replicates have in the attempt with this number. Attempt 1 has `seed` itself."""
    return seed if attempt == 1 else seed_from("attempt", seed, attempt)


@jax.jit
def _first_uniforms(seed: Array, ids: Array) -> Array:
    return uniform(Stream(*open_streams(seed, np.uint64(Level.PRIOR), ids)))[0]


def uniforms(seed: int, name: str, ids: np.ndarray) -> np.ndarray:
    """A uniform number from 0 to 1 for each replicate id, for the parameter with this name.

    It depends on the name and not on the other parameters, so two priors that share a parameter draw the same
    values for it.
    """
    return in_blocks(_first_uniforms, seeds_for(seed_from("prior", seed, name), ids), ids.astype(np.uint64))
