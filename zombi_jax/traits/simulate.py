"""The public calls of the trait level."""

from os import PathLike
from typing import Any

from zombi_jax.along.model import Model
from zombi_jax.along.run import run
from zombi_jax.errors import MAX_EVENTS
from zombi_jax.execution import Execution, check_on_limit
from zombi_jax.inputs import Ids
from zombi_jax.traits.continuous import Continuous
from zombi_jax.traits.mk import Mk
from zombi_jax.traits.switching import Switching
from zombi_jax.traits.threshold import Threshold
from zombi_jax.traits.traits import Traits


def simulate_continuous(
    trees: Any,
    *,
    start: Any = 0.0,
    rate: Any = 1.0,
    reverts_to: Any = None,
    pull: Any = None,
    regimes: Any = None,
    correlation: Any = None,
    at_speciation: Any = None,
    seed: int | None = None,
    replicates: int | Ids | None = None,
    on_limit: str = "raise",
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    execution: Execution | None = None,
) -> Traits:
    """Simulate Brownian motion or an Ornstein-Uhlenbeck process. Any number may be an array, by replicate.

    Args:
        trees: One tree, or an ensemble. The trait runs on the complete trees, stems included.
        start: The value at time 0. A dict names several traits.
        rate: The variance per unit of time, with any modifiers. A dict has one for each trait.
        reverts_to, pull: The optimum, and the rate of return to it.
        regimes: A discrete trait or a `Clade`. `reverts_to` is then a dict with each state's optimum.
        correlation: Between the changes of two traits, as in `{("size", "speed"): 0.6}`.
        at_speciation: The variance of a jump that each daughter makes.
        replicates: A count, or a range of ids. Of K trees, replicate `i` runs on tree `i % K`.
            By default there is one replicate for each tree, with its id.
        seed, on_limit, out, overwrite, execution: As for `species.simulate_species_tree`.

    Example:
        >>> from zombi_jax.species import simulate_species_tree
        >>> simulate_continuous(simulate_species_tree(1.0, n_extant=5), replicates=3).tip_values.shape
        (3, 5)
    """
    keywords = dict(locals())
    check_on_limit(on_limit)
    model = Continuous(
        "rate",
        rate,
        start,
        reverts_to=reverts_to,
        pull=pull,
        regimes=regimes,
        correlation=correlation,
        at_speciation=at_speciation,
    )
    return run(Traits, model, trees, keywords)


def simulate_discrete(
    trees: Any,
    *,
    states: Any,
    switch: Any = None,
    start: Any = None,
    at_speciation: Any = None,
    record: str = "history",
    liability: Any = None,
    threshold: Any = None,
    correlation: Any = None,
    seed: int | None = None,
    replicates: int | Ids | None = None,
    trace: bool = False,
    on_limit: str = "raise",
    max_events: int = MAX_EVENTS,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    execution: Execution | None = None,
) -> Traits:
    """Simulate an Mk trait, given `switch`, or a threshold trait, given `liability` and `threshold`.

    Args:
        trees, replicates: As for `simulate_continuous`.
        states: Their names.
        switch: The rate from each state to each other one; a dict such as `{"land->water": 0.1}`; or a
            matrix, whose diagonal is ignored. Any of them may be multiplied by modifiers.
        start: A state, or one for each replicate; "uniform", which is the default; "stationary"; or
            probabilities, as a dict or a list of floats. For a threshold trait, the first liability.
        at_speciation: The chance that each daughter moves to one of the other states.
        record: "history" for every switch, or "nodes" for the states at the nodes only.
        liability: The `rate` of a hidden Brownian motion. A dict, with `correlation`, gives several traits.
        threshold: The increasing cuts between the states.
        max_events: The most switches and pieces of branch in a history.
        seed, trace, on_limit, out, overwrite, execution: As for `species.simulate_species_tree`.
    """
    keywords = dict(locals())
    check_on_limit(on_limit)
    if record not in ("history", "nodes"):
        raise ValueError(f"record must be 'history' or 'nodes', not {record!r}")
    model: Model
    if liability is None and threshold is None:
        if switch is None or correlation is not None:
            raise ValueError(
                "a discrete trait needs switch, or liability and threshold; correlation goes with those"
            )
        model = Mk(Switching(states, switch, start, at_speciation), record, trace, max_events, on_limit)
    else:
        given = {"switch": switch, "at_speciation": at_speciation, "trace": trace or None}
        if clashes := [name for name, value in given.items() if value is not None]:
            raise ValueError(f"{clashes[0]} is for an Mk trait, and does not go with liability and threshold")
        model = Threshold(states, liability, threshold, start, correlation)
    return run(Traits, model, trees, keywords)
