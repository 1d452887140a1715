"""The keywords of a joint run, checked, and the process that they make."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from zombi_jax.along.exponential import reachable
from zombi_jax.engine.process import Process
from zombi_jax.engine.random import Level
from zombi_jax.inputs import Ids, side_by_side
from zombi_jax.joint.chunk import JointChunk
from zombi_jax.joint.process import TraitParams, WithTrait
from zombi_jax.joint.runs import JointRuns
from zombi_jax.rates.drivers import DrivenBy
from zombi_jax.rates.rate import Rate
from zombi_jax.results.collect import origin_of
from zombi_jax.species.growth import Growth
from zombi_jax.species.limits import Limits
from zombi_jax.species.model import Model, check_model
from zombi_jax.species.processes import forward_process
from zombi_jax.traits.switching import Switching

MAX_STATES = 256


def _by_state(rate: Rate, trait: Switching, rows: slice) -> np.ndarray:
    factors = np.ones((1, len(trait.states)))
    for modifier in rate.of_kind(DrivenBy):
        factors = factors * modifier.factors(trait.states, rows)
    return factors


def joint_process(trait: Switching, model: Model, rows: slice, max_lineages: int) -> tuple[Process, Any, int]:
    """With its trait given, the `Maker` of a joint run."""
    plain, params, least_size = forward_process(model, rows, max_lineages)
    numbers = trait.params(rows)
    jumps = numbers.jumps[:, :, 0]
    factors = [_by_state(model.rates[slot], trait, rows) for slot in ("birth", "death")]
    hopeful = side_by_side([(reachable(jumps) & (each[:, None] > 0)).any(axis=2) for each in factors], axis=1)
    rates = zip(params.rates, [*factors, jumps.sum(axis=2)], strict=True)
    params = params._replace(
        rates=tuple(rate._replace(by_state=by_state) for rate, by_state in rates),
        trait=TraitParams(jumps.cumsum(axis=2), numbers.start_edges, numbers.hop, hopeful),
    )
    count = len(trait.states)
    return WithTrait(replace(plain.pool, shelves=count), plain.is_global), params, least_size // count


def _check_trait(trait: Any) -> None:
    if not isinstance(trait, Switching):
        raise TypeError(f"trait must come from traits.discrete(states=..., switch=...), not {trait!r:.80}")
    if len(trait.states) > MAX_STATES:
        raise ValueError(f"a joint run takes at most {MAX_STATES} states, not {len(trait.states):,}")
    if trait.table.modified or trait.table.common.of_kind(DrivenBy):
        raise ValueError(
            "in a joint run, switch cannot use DrivenBy, and other modifiers must multiply all of it, "
            "as in {'a->b': 0.1, 'b->a': 0.2} * OnTime(...)"
        )


def check_joint(trait: Any, **keywords: Any) -> tuple[Model, Ids]:
    """The model, whose third rate is the switch, and the ids. `keywords` are those of `check_model`."""
    _check_trait(trait)
    if keywords.get("n_extant") is not None:
        raise ValueError(
            "n_extant is exact only for constant rates, so a joint run cannot use it; "
            "until_extant stops when the tree first has that many lineages"
        )
    model, ids = check_model(**keywords, trait_numbers=trait.numbers())
    for slot, rate in model.rates.items():
        if any(not isinstance(each.source, str) or each.source != "trait" for each in rate.of_kind(DrivenBy)):
            raise ValueError(
                f"in a joint run, {slot} is driven by the run's own trait: write DrivenBy('trait', ...)"
            )
        _by_state(rate, trait, slice(0, 1))
    return replace(model, rates=model.rates | {"switch": trait.table.common}), ids


def growth_of(trait: Any, limits: Limits, seed: int, **keywords: Any) -> Growth:
    """The run with this trait. `keywords` are those of `check_model`."""
    model, ids = check_joint(trait, **keywords)
    text = {name: x for name, x in model.text().items() if name != "switch"}
    channels = [f"{event} in {state}" for event in ("birth", "death", "switch") for state in trait.states]
    layout = trait.layout(history=True) | {"channels": channels, "depth": 0}
    origin = origin_of(JointRuns.level, seed, text | {"trait": repr(trait)}, layout)
    return Growth(
        model,
        ids,
        limits,
        origin,
        model.numbers() | trait.numbers(),
        partial(joint_process, trait),
        Level.JOINT,
        JointChunk,
        trait.cells,
    )
