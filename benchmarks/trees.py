"""Species trees through the Python call, with results in memory."""

from contextlib import suppress
from typing import Any

import numpy as np
from zombi2 import species as zombi2

from benchmarks.measure import (
    FEATURE,
    SIZE,
    TWO_CORES,
    Row,
    at_least,
    at_most,
    on_cores,
    per_second,
)
from zombi_jax import Execution
from zombi_jax.rates import modifiers as mod
from zombi_jax.rates import scope
from zombi_jax.species import simulate_species_tree

PLAIN = {"birth": 1.0, "death": 0.3, "until_extant": 100}

# Our stop rule, ZOMBI2's, and the multiple of its speed that we must not fall below.
PEER_JOBS = [
    ({"until_extant": 100}, {"n_extant": 100}, 200),
    ({"until_extant": 1000}, {"n_extant": 1000}, 200),
    ({"total_time": 5}, {"total_time": 5}, 180),
    ({"n_extant": 100}, {"n_extant": 100}, 160),
]
DATED = {"birth": 1.0, "death": 0.5, "n_extant": 100, "total_time": 10, "start": "crown"}
DATED_TARGETS = {"extant": 300, "complete": 50}  # by `record`, in multiples of `zombi2_trees`
STEPS = mod.OnTime({step / 8: 1 + step % 2 / 4 for step in range(50)})

# What differs from the plain model, and how many times its time per event that may take.
VARIANTS = {
    "1,000 tips": ({"until_extant": 1000}, SIZE),
    "100,000 tips": ({"until_extant": 10**5}, None),
    "1,000,000 tips": ({"until_extant": 10**6}, None),
    "OnTime": ({"birth": mod.OnTime({0: 1, 3: 0.7})}, FEATURE),
    "OnTotalDiversity": ({"birth": mod.OnTotalDiversity(300)}, FEATURE),
    "FromParent": ({"birth": mod.FromParent(0.2)}, FEATURE),
    "ByLineage": ({"birth": mod.ByLineage(0.3)}, FEATURE),
    "ByLineage, gamma": ({"birth": mod.ByLineage(0.3, "gamma")}, FEATURE),
    "Global death": ({"death": scope.Global(0.3)}, FEATURE),
    "a pulse and sampling": ({"mass_extinctions": [(4, 0.5)], "sampling": 0.8}, FEATURE),
    "fossils": ({"fossils": 0.3}, None),
    "death 0.9": ({"death": 0.9}, None),
    "lockstep on the CPU": ({"execution": Execution("lockstep")}, None),
}
DATED_VARIANTS = {
    "1,000 tips": ({"n_extant": 1000, "total_time": 14}, SIZE),
    "100,000 tips": ({"n_extant": 10**5, "total_time": 24}, None),
    "a pulse and sampling": ({"mass_extinctions": [(6, 0.5)], "sampling": 0.8}, FEATURE),
    "OnTime with 50 steps": ({"birth": STEPS}, FEATURE),
    "a drawn age": ({"total_time": None, "birth": mod.OnTime({0: 1, 3: 0.8})}, FEATURE),
    "a drawn age and 50 steps": ({"total_time": None, "birth": STEPS}, FEATURE),
    "death 0.9": ({"death": 0.9}, FEATURE),
}


def trees_per_second(**model: Any) -> float:
    return per_second(lambda count, seed: len(simulate_species_tree(**model, replicates=count, seed=seed)))


def _events(**keywords: Any) -> int:
    return sum(int(counts.sum()) for counts in simulate_species_tree(**keywords).event_counts.values())


def nanoseconds(**model: Any) -> float:
    return 1e9 / per_second(lambda count, seed: _events(**model, replicates=count, seed=seed))


def _zombi2_per_second(stop: dict[str, int]) -> float:
    def work(count: int, seed: int) -> int:
        for replicate in range(count):
            with suppress(RuntimeError):  # how it reports a tree that died out
                zombi2.simulate_species_tree(1.0, 0.3, **stop, seed=seed * count + replicate)
        return count

    return per_second(work)


def zombi2_trees() -> float:
    """ZOMBI2's speed on trees of 100 tips, in which the targets of other jobs are restated."""
    return _zombi2_per_second(PEER_JOBS[0][1])


def _beside_zombi2() -> list[Row]:
    rows = []
    for ours, theirs, target in PEER_JOBS:
        speed, peer = trees_per_second(birth=1.0, death=0.3, **ours), _zombi2_per_second(theirs)
        job = "Trees, {}={}".format(*next(iter(ours.items())))
        rows.append(at_least(job, f"{speed:,.0f} /s", speed / peer, target, f"ZOMBI2 ({peer:,.0f} /s)"))
    return rows


def _dated_beside_zombi2() -> list[Row]:
    rows, peer = [], zombi2_trees()
    for record, target in DATED_TARGETS.items():
        speed, job = trees_per_second(**DATED, record=record), f"Trees of a given size and age, {record}"
        rows.append(at_least(job, f"{speed:,.0f} /s", speed / peer, target, f"ZOMBI2 ({peer:,.0f} /s)"))
    return rows


def _beside_plain(model: dict[str, Any], changes: dict[str, Any], title: str = "Per event") -> list[Row]:
    def own_rates(count: int, seed: int) -> int:
        birth, death = np.random.default_rng(seed).uniform([0.8, 0.2], [1.2, 0.4], (count, 2)).T
        return _events(**model | {"birth": birth, "death": death}, seed=seed)

    plain = nanoseconds(**model)
    times = {"rates per replicate": (1e9 / per_second(own_rates), FEATURE)}
    times |= {name: (nanoseconds(**model | change), most) for name, (change, most) in changes.items()}
    rows = [Row(f"{title}, plain", f"{plain:.0f} ns")]
    for name, (time, most) in times.items():
        row = at_most(f"{title}, {name}", f"{time:.0f} ns", time / plain, most or 0, "plain")
        rows.append(row if most else Row(*row[:3]))
    return rows


def _plain_speed() -> float:
    return trees_per_second(**PLAIN)


def peers() -> list[Row]:
    one, two = (on_cores(cores, _plain_speed) for cores in (1, 2))
    return [
        *on_cores(1, _beside_zombi2),
        *on_cores(1, _dated_beside_zombi2),
        at_least("Two cores", f"{two:,.0f} /s", two / one, TWO_CORES, "one core"),
    ]


def variants() -> list[Row]:
    return on_cores(1, _beside_plain, PLAIN, VARIANTS)


def dated_variants() -> list[Row]:
    return [
        row
        for record in DATED_TARGETS
        for row in on_cores(
            1, _beside_plain, DATED | {"record": record}, DATED_VARIANTS, f"Per event, {record}"
        )
    ]
