"""Sampled trees beside their peers, and what types, pulses and size cost for each event."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.measure import FEATURE, SIZE, Row, at_least, at_most, on_cores, per_second, seconds
from benchmarks.trees import zombi2_trees
from zombi_jax import lineages
from zombi_jax.rates.modifiers import OnTime

# The jobs of the peers, in which a host is removed at the rate 0.25 and then sampled with the chance 0.3.
BD, BDEI = partial(lineages.bd, 2, 4, 0.3), partial(lineages.bdei, 2, 4, 1, 0.3)
BDSS = partial(lineages.bdss, 6.4, 4, 5, 0.75, 0.3)
_PEER_TREES = 12
_MANY = [f"t{index}" for index in range(20)]
VARIANTS: dict[str, tuple[Callable[[], Any], dict[str, Any], float]] = {
    "BDEI": (BDEI, {}, FEATURE),
    "BDSS": (BDSS, {}, FEATURE),
    "a skyline": (partial(lineages.bdsky, OnTime({0: 2.5, 10: 1.5}), 0.25, 0.3), {}, FEATURE),
    "sampled ancestors and sampling": (partial(lineages.fbd, 0.5, 0.25, 0.075, 0.3), {}, FEATURE),
    "pulses": (BD, {"pulses": [(time, "I -> sample", 0.05) for time in range(2, 40, 2)]}, FEATURE),
    "SEIR in a million hosts": (partial(lineages.seir, 10**6, 2, 4, 1, 0.3), {}, FEATURE),
    "BDMM with 3 types": (partial(lineages.bdmm, _MANY[:3], 0.5, 0.175, 0.075, 0.05), {}, FEATURE),
    "BDMM with 20 types": (partial(lineages.bdmm, _MANY, 0.5, 0.175, 0.075, 0.005), {}, 0),
    "ten times the samples": (BD, {"until_samples": 3500}, SIZE),
}


def _sizes(count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).integers(200, 501, count)


def _trees_per_second(model: Callable[[], Any]) -> float:
    return per_second(
        lambda count, seed: len(lineages.simulate(model(), until_samples=_sizes(count, seed), seed=seed))
    )


def _treesimulator_per_second(name: str, **rates: float) -> float:
    """treesimulator's speed. A call is repeated until its tree has the tips that were asked for."""
    from treesimulator import generator, mtbd_models

    model = getattr(mtbd_models, name)(psi=0.25, p=0.3, **rates)

    def grow() -> None:
        for size in _sizes(_PEER_TREES, 1).tolist():
            while generator.generate([model], max_tips=size).n_tips < size:
                pass

    return _PEER_TREES / seconds(grow)


def _beside_peers() -> list[Row]:
    peers = {
        "Serial birth-death": (BD, 5, "ZOMBI2 trees", zombi2_trees()),
        "BDEI": (
            BDEI,
            1000,
            "treesimulator",
            _treesimulator_per_second("BirthDeathExposedInfectiousModel", mu=1, la=0.5),
        ),
        "BDSS": (
            BDSS,
            1000,
            "treesimulator",
            _treesimulator_per_second(
                "BirthDeathWithSuperSpreadingModel", la_nn=0.1, la_ns=0.3, la_sn=0.5, la_ss=1.5
            ),
        ),
    }
    rows = []
    for job, (model, target, name, peer) in peers.items():
        speed = _trees_per_second(model)
        rows.append(
            at_least(
                f"{job}, 200 to 500 samples",
                f"{speed:,.0f} /s",
                speed / peer,
                target,
                f"{name} ({peer:,.4g} /s)",
            )
        )
    return rows


def _nanoseconds(model: Callable[[], Any], **keywords: Any) -> float:
    def events(count: int, seed: int) -> int:
        trees = lineages.simulate(model(), **{"until_samples": 350} | keywords, replicates=count, seed=seed)
        return sum(int(counts.sum()) for counts in trees.event_counts.values())

    return 1e9 / per_second(events)


def _beside_plain() -> list[Row]:
    rows = [Row("Sampled trees, per event", f"{(plain := _nanoseconds(BD)):.0f} ns")]
    for name, (model, keywords, most) in VARIANTS.items():
        time = _nanoseconds(model, **keywords)
        row = at_most(f"Per event, {name}", f"{time:.0f} ns", time / plain, most, "plain")
        rows.append(row if most else Row(*row[:3]))
    return rows


def sampled_trees() -> list[Row]:
    return [*on_cores(1, _beside_peers), *on_cores(1, _beside_plain)]
