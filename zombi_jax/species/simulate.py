"""The public call of the species level."""

from os import PathLike
from typing import Any

from zombi_jax.errors import MAX_ATTEMPTS, MAX_EVENTS, MAX_LINEAGES
from zombi_jax.execution import Execution
from zombi_jax.inputs import Ids, resolve_seed
from zombi_jax.results.collect import origin_of
from zombi_jax.species.growth import Growth
from zombi_jax.species.limits import Limits
from zombi_jax.species.model import check_model
from zombi_jax.species.processes import channels_of
from zombi_jax.species.trees import SpeciesTrees


def simulate_species_tree(
    birth: Any,
    death: Any = 0.0,
    *,
    total_time: Any = None,
    n_extant: Any = None,
    until_extant: Any = None,
    min_extant: Any = None,
    start: str = "stem",
    mass_extinctions: Any = None,
    sampling: Any = 1.0,
    fossils: Any = 0.0,
    seed: int | None = None,
    replicates: int | Ids | None = None,
    trace: bool = False,
    on_limit: str = "raise",
    max_lineages: int = MAX_LINEAGES,
    max_events: int = MAX_EVENTS,
    max_attempts: int = MAX_ATTEMPTS,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    execution: Execution | None = None,
) -> SpeciesTrees:
    """Simulate birth-death trees exactly. Any number of the model may be an array, one value per replicate.

    Args:
        birth, death: Rates per lineage and unit of time, with any scope and modifiers.
        total_time: Stop at this time. A tree that dies out is a result, with no extant tips.
        n_extant: Draw trees with exactly this many sampled tips, under a flat prior on their age.
        until_extant: Stop just before the next birth or death, once this many lineages are alive.
        min_extant: Start again, with the same parameters, until this many sampled tips are left.
        start: "stem" for one lineage at time 0, or "crown" for two that both leave a sampled tip.
        mass_extinctions: `(time, fraction lost)` pairs, with times counted from the origin.
        sampling: The chance that a lineage alive at the present is sampled.
        fossils: The rate of fossil finds along every branch.
        seed: From 0 to 2**64 - 1. With None one is drawn, and the result's `seed` tells it.
        replicates: A count, or a range or array of ids. By default the length of the arrays, or else 1.
        trace: Whether to record every step, as `result.trace`. Its state is the number of living lineages.
        on_limit: "raise", or "flag" to keep a replicate that passes a limit as a row with a non-zero status.
        max_lineages: The most lineages that a replicate may have alive.
        max_events: The most events of a replicate, over all its attempts.
        max_attempts: The most times that a replicate may start.
        out: A folder to stream the result to, so that it need not fit in memory. The same call continues
            a run that was stopped there, and one with more replicates extends it.
        overwrite: Whether to replace a run that is already in `out`.
        execution: How to run. Nothing in it changes the result.

    Example:
        >>> simulate_species_tree(1.0, 0.3, n_extant=20, replicates=3, seed=1).n_extant
        array([20, 20, 20])
    """
    keywords = dict(locals())
    model, ids = check_model(
        birth,
        death,
        start,
        mass_extinctions,
        replicates,
        total_time=total_time,
        n_extant=n_extant,
        until_extant=until_extant,
        min_extant=min_extant,
        sampling=sampling,
        fossils=fossils,
    )
    limits = Limits(max_lineages, max_events, max_attempts, on_limit)
    origin = origin_of(SpeciesTrees.level, resolve_seed(seed), model.text(), {"channels": channels_of(model)})
    growth = Growth(model, ids, limits, origin, model.numbers())
    return SpeciesTrees(*growth.run(keywords))
