"""The cases with which `zombi-jax validate` checks the installed simulator. Each level adds its own."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

import zombi_jax
from zombi_jax.errors import MAX_ATTEMPTS, MAX_EVENTS, MAX_LINEAGES
from zombi_jax.execution import Execution, checked_execution
from zombi_jax.gillespie import MarkovChain, Reactions
from zombi_jax.inputs import resolve_seed, whole_count
from zombi_jax.progress import Progress
from zombi_jax.rates import scope
from zombi_jax.rates.modifiers import ByLineage, FromParent, OnTime, OnTotalDiversity
from zombi_jax.species.limits import Limits
from zombi_jax.species.model import check_model
from zombi_jax.species.processes import channels_of, job_for
from zombi_jax.validate.checking import target_of
from zombi_jax.validate.report import LEVEL, Findings, Report, checked_level, judge
from zombi_jax.validate.streaming import Subject, stream, subject_of


def _trees(
    birth: Any, death: Any, seed: int, start: str = "stem", pulses: Any = None, **values: Any
) -> Subject:
    model, ids = check_model(birth, death, start, pulses, 2**60, **values)
    limits = Limits(MAX_LINEAGES, MAX_EVENTS, MAX_ATTEMPTS, "flag")
    return Subject(
        partial(job_for, model, limits, seed, ids), len(ids), 2**20, 64, {"channels": channels_of(model)}
    )


def _with_diagonal(jumps: np.ndarray) -> np.ndarray:
    return jumps - np.diag(jumps.sum(axis=1))


def _tree_counts(seed: int) -> Subject:
    """The living lineages against their master equation, which is written here without the simulator."""
    cap, schedule = 40, {0: 1.0, 4: 0.4}
    trees = _trees(2.0 * OnTime(schedule) * OnTotalDiversity(cap), 0.5, seed, total_time=8.0)
    count = np.arange(cap + 1.0)
    births, deaths = np.diag((2.0 * count * (1 - count / cap))[:-1], 1), np.diag(0.5 * count[1:], -1)
    generator = {time: _with_diagonal(factor * births + deaths) for time, factor in schedule.items()}
    return replace(trees, target=target_of(generator), total_time=8.0)


def _chain(seed: int) -> Subject:
    rates = _with_diagonal(np.array([[0, 2, 1, 0], [1, 0, 3, 0.01], [0, 20, 0, 4], [0.5, 0, 0.5, 0]]))
    generator = {0: rates, 6: _with_diagonal(rates.T - np.diag(rates.diagonal()))}
    return subject_of(MarkovChain(generator), 12.0, generator, None, seed)[0]


def _epidemic(seed: int) -> Subject:
    network = Reactions({"S + I -> 2 I": 0.05, "I -> R": 1.0, "R -> S": 0.2}, start={"S": 37, "I": 3})
    return subject_of(network, 8.0, network.generator(), None, seed)[0]


CASES: dict[str, Callable[[int], Subject]] = {
    "species": partial(_trees, 1.0, 0.3, until_extant=100),
    "species-exact": partial(_trees, 1.0, 0.5, n_extant=50, sampling=0.8),
    "species-random": partial(
        _trees,
        FromParent(0.2) * OnTotalDiversity(200),
        scope.Global(2.0) * ByLineage(0.3),
        start="crown",
        pulses=[(3, 0.5)],
        total_time=7.0,
    ),
    "species-counts": _tree_counts,
    "chain": _chain,
    "reactions": _epidemic,
}


def check_installation(
    events: int = 10**7,
    *,
    cases: Sequence[str] | None = None,
    seed: int | None = None,
    level: float = LEVEL,
    execution: Execution | None = None,
) -> Report:
    """Check the simulator on this machine, with at least `events` events shared among the cases."""
    names = list(dict.fromkeys([cases] if isinstance(cases, str) else cases or CASES))
    if unknown := [name for name in names if name not in CASES]:
        raise ValueError(f"there is no case {unknown[0]!r}; the cases are {', '.join(CASES)}")
    events, level, seed = whole_count("events", events, 10**15), checked_level(level), resolve_seed(seed)
    settings, every = checked_execution(execution), Findings({}, [], 0)
    with closing(Progress(events, settings.progress, "events")) as progress:
        for name in names:
            # Each case has its own seed, so that no two share their draws.
            subject = CASES[name]((seed + list(CASES).index(name)) % 2**64)
            found = stream(subject, -(-events // len(names)), settings, progress)
            every = Findings(
                every.checks | {f"{name}: {check}": each for check, each in found.checks.items()},
                every.faults + [fault._replace(check=f"{name}: {fault.check}") for fault in found.faults],
                every.events + found.events,
            )
    about = {"seed": str(seed), "zombi_jax": zombi_jax.__version__, "jax": jax.__version__}
    return judge(every, level, about | {"device": jax.local_devices()[0].device_kind, "mode": settings.mode})
