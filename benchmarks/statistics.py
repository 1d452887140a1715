"""Statistics and encodings beside the simulation of the same trees, and a training set for phyddle.

`python -m benchmarks.statistics FILE COUNT` writes such a set. The full one takes 2 GB of disk.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.measure import (
    ANALYSIS,
    REPEATS,
    Row,
    at_most,
    command,
    on_cores,
    pinned,
    seconds,
    within,
)
from zombi_jax import encode, joint, lineages, species, stats, traits
from zombi_jax.rates import modifiers as mod
from zombi_jax.stats.traits import CONTINUOUS, DISCRETE
from zombi_jax.stats.trees import SCALARS

TREES = 30_000
BATCH = 10_000


def _time(call: Callable[[], Any]) -> float:
    call()
    return sorted(seconds(call) for _ in range(REPEATS))[REPEATS // 2]


def _beside_the_simulation() -> list[Row]:
    grow = partial(species.simulate_species_tree, 1.0, 0.3, until_extant=100, replicates=TREES, seed=1)
    trees = grow()
    switch = partial(traits.simulate_discrete, trees, states=2, switch=0.5, record="nodes", seed=1)
    diffuse = partial(traits.simulate_continuous, trees, seed=1)
    spread = partial(lineages.simulate, lineages.bd(2, 4, 0.3), until_samples=100, replicates=TREES, seed=1)
    fossilise = partial(grow, fossils=0.3)
    sampled = spread()
    jobs = {
        f"All {len(SCALARS)} scalar statistics of 100-tip trees": (
            partial(stats.summarize, trees, SCALARS),
            grow,
        ),
        "CBLV, width 500": (partial(encode.cblv, trees), grow),
        "CDV, width 500": (partial(encode.cdv, trees), grow),
        "PhyloDeep's CBLV of 100 samples, width 200": (
            partial(encode.phylodeep_cblv, sampled, 0.3, 200),
            spread,
        ),
        "PhyloDeep's statistics of 100 samples": (partial(encode.phylodeep_statistics, sampled, 0.3), spread),
        "The sampled trees of trees with fossils": (fossilise().sampled, fossilise),
        "Statistics of a discrete trait": (partial(stats.summarize, switch(), DISCRETE), switch),
        "Statistics of a continuous trait": (partial(stats.summarize, diffuse(), CONTINUOUS), diffuse),
    }
    times = {job: tuple(map(_time, calls)) for job, calls in jobs.items()}
    return [
        at_most(job, f"{TREES / ours:,.0f} /s", ours / simulation, ANALYSIS, "the simulation's time")
        for job, (ours, simulation) in times.items()
    ]


def bisse_batches(count: int) -> Iterator[tuple[Any, dict[str, np.ndarray]]]:
    """Trees of 10 to 200 tips, each with its own rates."""
    random = np.random.default_rng(1)
    for start in range(0, count, BATCH):
        ids = range(start, min(start + BATCH, count))
        slow, fast, switch = 10 ** random.uniform(-1, 0, (3, len(ids)))
        death = random.uniform(0, 0.8, len(ids)) * np.minimum(slow, fast)
        runs = joint.simulate_joint(
            birth=mod.DrivenBy("trait", {0: slow, 1: fast}),
            death=death,
            trait=traits.discrete(states=2, switch=switch),
            until_extant=random.integers(10, 201, len(ids)),
            replicates=ids,
            seed=1,
        )
        rates = {"birth_0": slow, "birth_1": fast, "death": death, "switch": switch}
        yield runs, {f"log10_{name}": np.log10(values) for name, values in rates.items()}


def statistics() -> list[Row]:
    rows = on_cores(1, _beside_the_simulation)
    with TemporaryDirectory() as name, pinned(2):
        time, memory = command(sys.executable, "-m", __name__, Path(name) / "out.train.hdf5", 10**6)
    return [
        *rows,
        within("A million BiSSE trees of 10 to 200 tips as a CDV training set, two cores", time, 180, "s"),
        within("Its peak memory", memory, 2, "GB"),
    ]


if __name__ == "__main__":
    encode.write_phyddle(sys.argv[1], bisse_batches(int(sys.argv[2])), width=200)
