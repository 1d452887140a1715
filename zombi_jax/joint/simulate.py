"""The public call for joint runs."""

from os import PathLike
from typing import Any

from zombi_jax.errors import MAX_ATTEMPTS, MAX_EVENTS, MAX_LINEAGES
from zombi_jax.execution import Execution
from zombi_jax.inputs import Ids, resolve_seed
from zombi_jax.joint.model import growth_of
from zombi_jax.joint.runs import JointRuns
from zombi_jax.species.limits import Limits


def simulate_joint(
    *,
    birth: Any,
    death: Any = 0.0,
    trait: Any,
    seed: int | None = None,
    total_time: Any = None,
    until_extant: Any = None,
    n_extant: Any = None,
    min_extant: Any = None,
    start: str = "stem",
    mass_extinctions: Any = None,
    sampling: Any = 1.0,
    fossils: Any = 0.0,
    replicates: int | Ids | None = None,
    trace: bool = False,
    on_limit: str = "raise",
    max_lineages: int = MAX_LINEAGES,
    max_events: int = MAX_EVENTS,
    max_attempts: int = MAX_ATTEMPTS,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    execution: Execution | None = None,
) -> JointRuns:
    """Grow trees whose birth and death rates follow a discrete trait (BiSSE, MuSSE).

    `trait` comes from `traits.discrete`, and a rate reads it with `DrivenBy("trait", {state: factor})`.
    The other keywords are those of `species.simulate_species_tree`, but `n_extant` is refused.

    Example:
        >>> from zombi_jax import traits
        >>> from zombi_jax.rates.modifiers import DrivenBy
        >>> size = traits.discrete(states=["small", "large"], switch=0.3)
        >>> runs = simulate_joint(birth=DrivenBy("trait", {"small": 2}), trait=size, until_extant=20)
        >>> runs.trait.tip_values.shape
        (1, 20)
    """
    keywords = dict(locals())
    growth = growth_of(
        trait,
        Limits(max_lineages, max_events, max_attempts, on_limit),
        resolve_seed(seed),
        birth=birth,
        death=death,
        start=start,
        mass_extinctions=mass_extinctions,
        replicates=replicates,
        total_time=total_time,
        until_extant=until_extant,
        n_extant=n_extant,
        min_extant=min_extant,
        sampling=sampling,
        fossils=fossils,
    )
    return JointRuns(*growth.run(keywords))
