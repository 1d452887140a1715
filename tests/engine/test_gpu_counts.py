"""What XLA's compiler makes of lockstep for an H100. No card is needed, but the extra `h100` is.

The counts of a version of JAX are exact, and the bounds leave about a quarter for other versions.
"""

import os

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from benchmarks import gpu_counts, gpu_pure, h100

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not h100.has_compiler() and not os.environ.get("ZOMBI_JAX_REQUIRE_H100"),
        reason="needs the extra h100",
    ),
]
# By case: the fewest lanes on 80 GB, and the most kernels, open loops and bytes for a lane in a step.
BOUNDS = {
    "Trees": (2**19, 7, 0, 640),
    "Trees, `total_time=5`": (2**18, 7, 0, 640),  # they differ so much that a lane takes eight in turn
    "Trees, `n_extant`": (2**19, 7, 0, 650),
    "Trees, `OnTime` and `OnTotalDiversity`": (2**19, 7, 0, 660),
    "Trees, a mass extinction and sampling": (2**19, 8, 0, 710),
    "Trees, `ByLineage`": (2**19, 34, 0, 2800),
    "Trees, gamma `ByLineage`": (2**19, 80, 0, 5000),
    "Trees, `FromParent`": (2**19, 34, 0, 3000),
    "Trees of a given age, extant": (2**19, 7, 0, 740),
    "Trees of a given age, complete": (2**19, 9, 0, 1300),
    "Trees of a given age, extant, with epochs": (2**19, 7, 0, 600),
    "Trees of a given age, complete, with epochs": (2**18, 9, 0, 1250),
    "BiSSE, 200 tips": (2**19, 10, 0, 900),
    "QuaSSE, 100 tips": (2**19, 17, 0, 1310),
    "Mk histories": (2**19, 8, 0, 550),
    "Mk histories, `DrivenBy`": (2**19, 8, 0, 560),
    "Mk histories, `OnTotalDiversity` on one switch": (2**19, 17, 0, 960),
    "Mk histories, driven by Brownian motion": (2**19, 8, 0, 640),
    "Mk histories, driven by Ornstein-Uhlenbeck": (2**19, 8, 0, 700),
    "Coalescent": (2**19, 8.5, 0, 780),
    "Coalescent, `ByLineage`, 3 individuals, 10 loci": (2**18, 8, 0, 1040),
    "Coalescent within 5 gene families": (2**18, 8, 0, 1040),
    "SIR": (2**19, 2, 0, 65),
    "Gene counts": (2**19, 18, 0, 1380),  # so the estimate stays near 1e9 events a second
    "Gene counts, `DrivenBy`": (2**19, 18, 0, 1420),
    "Gene counts, driven by Brownian motion": (2**18, 17, 0, 1620),
    "Gene counts, `Distance`, `OnTotalDiversity`, gamma `ByFamily`": (2**19, 32, 0, 2700),
    "Gene histories": (2**18, 19, 0, 1800),
    "Gene histories, `ByFamily`": (2**16, 19, 0, 2100),
    "BDEI, 30 samples: counts": (2**19, 5, 0, 290),
    "BDEI, 30 samples: genealogy": (2**19, 9, 0, 850),
    "BDEI, 350 samples: counts": (2**16, 5, 0, 280),
    "BDEI, 350 samples: genealogy": (2**16, 8, 0, 880),
    "Fossilised birth-death: counts": (2**19, 6, 0, 590),
    "Fossilised birth-death: genealogy": (2**19, 9, 0, 880),
    "Gene counts, a rate of WGDs": (2**19, 20, 0, 1950),
    "Gene counts, a WGD and a family of its own": (2**18, 18, 0, 1600),
    "Indels, 1,000 sites": (2**14, 16, 0, 2700),
    "Indels, driven by Brownian motion": (2**16, 20, 0, 3700),
    "Substitutions, driven by Brownian motion": (2**16, 6, 0, 1430),
    "Trees, `Exponential` and a curve of time": (2**18, 6, 0, 740),
    "Originations of gene families": (2**19, 6, 0, 500),
    "`pure.gene_counts`": (2**19, 20, 0, 1380),
    "Ordered genomes, 10 genes": (2**16, 125, 8, 14_500),
    "Nucleotide genomes, 10 genes": (2**14, 260, 21, 18_600),
    "Genomes with a trait, 10 genes": (2**14, 118, 6, 17_000),
    "A gene drives the tree, 10 genes": (2**14, 121, 5, 19_600),
    "Brownian motion": (2**19, 7, 0, 153),
    "Brownian motion, a tree each": (2**18, 6, 0, 391),
    "Brownian motion, `FromParent`": (2**19, 10, 0, 462),
    "Ornstein-Uhlenbeck": (2**19, 7, 0, 153),
    "Ornstein-Uhlenbeck, a matrix for 2 traits": (2**18, 31, 0, 735),
    "Mk nodes": (2**19, 5, 0, 56),
    "Mk nodes, 4 states": (2**19, 35, 0, 87),
    "Gamma factors on a given tree": (2**19, 36, 0, 1404),
    "HKY85": (2**25, 23, 0, 18),
    "HKY85, height 1": (2**25, 23, 0, 18),
    "HKY85, a tree each": (2**25, 23, 0, 19),
    "HKY85, 100 sites on gene trees": (2**24, 27, 0, 35),
    "HKY85+G4, two partitions": (2**24, 34, 0, 106),
    "HKY85 with indels": (2**25, 23, 0, 22),
    "LG+G4": (2**24, 47, 0, 217),
    "LG+G4, 60 profiles": (2**24, 75, 0, 385),
    "GY94": (2**24, 38, 0, 70),
    "Brownian motion, in `pure`": (2**19, 7, 0, 172),
    "Brownian motion, a tree each, in `pure`": (2**19, 6, 0, 507),
    "HKY85, in `pure`": (2**26, 25, 0, 19),
    "HKY85, a tree each, in `pure`": (2**25, 26, 0, 22),
    "HKY85, 100 sites on gene trees, in `pure`": (2**21, 24, 0, 75),
}
# By pure function: the most kernels and bytes for a lane in a step, the least share of useful lane-steps, and
# the most bytes outside the loops for each step.
PURE_BOUNDS = {
    "Trees": (7, 630, 0.8, 260),
    "Trees, `total_time=5`": (7, 630, 0.65, 1550),
    "Trees, `ByLineage`": (36, 2800, 0.8, 260),
    "Trees of a given age, extant": (7, 720, 0.8, 190),
    "BiSSE, 200 tips": (10, 1200, 0.8, 340),
    "Mk, every switch drawn": (8, 550, 0.8, 20),
    "SIR": (2, 65, 0.8, 5),
}


def test_every_case_has_bounds():
    assert set(PURE_BOUNDS) == set(gpu_pure.cases())
    assert set(BOUNDS) == set(gpu_counts.cases())


@pytest.mark.parametrize("name", BOUNDS)
def test_a_step_stays_within_its_counts(name):
    (lanes, kernels, open_loops, traffic), step = BOUNDS[name], gpu_counts.cases()[name]()
    assert step.lanes[-1] >= lanes
    assert 0 < step.counts.kernels <= kernels and 0 < step.cost.traffic <= traffic
    assert step.counts.open_loops <= open_loops
    assert step.counts.conditionals == 0
    assert step.counts.copies == 0
    assert name not in ("HKY85", "HKY85, in `pure`") or step.rate >= 1e11
    if step.guess is not None:
        # The mode "auto" must not expect more of a GPU than the compiler's counts promise.
        assert 0.9 < step.guess.seconds(step.lanes[-1]) / step.cost.seconds(step.lanes[-1]) < 5


@pytest.mark.parametrize("name", PURE_BOUNDS)
def test_a_pure_function_stays_within_its_counts(name):
    (kernels, traffic, useful, other), program = PURE_BOUNDS[name], gpu_pure.whole(name)
    assert program.widths[0] == 2**19 and program.lanes.useful >= useful
    assert 0 < program.step.kernels <= kernels and 0 < program.step.traffic <= traffic
    assert not any(each.open_loops or each.conditionals or each.copies for each in program.loops)
    assert program.rest.traffic <= other * gpu_pure.BATCH * program.lanes.needed


LANES, CAPACITY = 2**12, 100
BUFFER, ROWS = np.zeros((LANES, CAPACITY), np.float32), np.arange(LANES, dtype=np.int32)


def counts_of(turn, turns=None):
    def loop(buffer, places):
        return lax.fori_loop(0, turns or places[0], lambda i, x: turn(i, x, places), buffer)

    return h100.count(h100.compiled_text(loop, BUFFER, ROWS, donate_argnums=0), BUFFER.size)


def write(turn, buffer, places):
    return buffer.at[ROWS, (places + turn) % CAPACITY].set(1.0, unique_indices=True)


def test_a_write_in_place_moves_a_sector_for_each_lane_in_each_turn():
    counts = counts_of(write, 10)
    assert (counts.open_loops, counts.conditionals, counts.copies) == (0, 0, 0)
    assert 10 <= counts.kernels <= 40 and 32 <= counts.traffic / (10 * LANES) <= 64


def test_open_loops_conditionals_and_copies_are_seen():
    assert counts_of(write).open_loops == 1
    assert (
        counts_of(lambda i, x, places: lax.cond(places[i] > 0, jnp.sort, jnp.sin, x), 10).conditionals == 10
    )
    copying = counts_of(lambda i, x, places: jnp.where(places[:, None] > i, x + 1, x), 10)
    assert copying.copies == 10 and copying.traffic >= 10 * 2 * BUFFER.nbytes
