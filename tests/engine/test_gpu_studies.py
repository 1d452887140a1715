"""What XLA's compiler makes of statistics and of the example of four levels for an H100. No card is needed.

The bounds leave about a quarter for other versions of JAX.
"""

import os

import pytest

from benchmarks import gpu_studies, h100

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not h100.has_compiler() and not os.environ.get("ZOMBI_JAX_REQUIRE_H100"),
        reason="needs the extra h100",
    ),
]
# By case, the most kernels, and the most bytes for a replicate.
STATISTICS = {
    "`n_extant`": (6, 1100),
    "`crown_age`, `gamma`, `colless`": (5500, 168_000),
    "`nltt`": (5500, 174_000),
    "`state_frequencies`": (8, 2700),
    "`parsimony`": (5700, 160_000),
    "`tip_variance`, `contrast_variance`": (5300, 167_000),
    "`genome_sizes`, `frequency_spectrum`, `family_sizes`": (12, 450_000),
    "`segregating_sites`, `mean_p_distance`": (38, 640_000),
    "`p_distances`": (10, 1_090_000),
    "`cblv`": (9400, 310_000),
}
# By program of the example with its histories: the fewest lanes on 80 GB, and the most kernels and bytes for
# a lane in a step. Replicates that differ much get fewer lanes, so that those are busy.
PROGRAMS = {
    "trees": (2**18, 7, 700),
    "habitat": (2**18, 8, 560),
    "originations": (2**14, 15, 1160),
    "gene families": (2**16, 18, 2060),
    "sequences": (2**22, 35, 180),
}
# By example without its histories: the fewest replicates in a call, and the most bytes for one outside loops.
REDUCED = {"Four levels": (2**16, 14e6), "Four levels on a tree from a file": (2**17, 4.7e6)}


@pytest.mark.parametrize("name", gpu_studies.statistics_cases())
def test_statistics_have_no_open_loop_and_stay_within_their_counts(name):
    (kernels, traffic), (counts, rows) = STATISTICS[name], gpu_studies.statistics_cases()[name]()
    assert (counts.open_loops, counts.conditionals, counts.copies) == (0, 0, 0)
    assert 0 < counts.kernels <= kernels and 0 < counts.traffic / rows <= traffic


@pytest.mark.parametrize("name", gpu_studies.history_cases())
def test_each_program_of_the_example_stays_within_its_counts(name):
    (lanes, kernels, traffic), step = PROGRAMS[name.partition(": ")[2]], gpu_studies.history_cases()[name]()
    assert (step.counts.open_loops, step.counts.conditionals, step.counts.copies) == (0, 0, 0)
    assert step.lanes[-1] >= lanes and 0 < step.counts.kernels <= kernels and 0 < step.cost.traffic <= traffic


@pytest.mark.parametrize("name", gpu_studies.EXAMPLES)
def test_the_reduced_example_fits_the_card_and_stays_within_its_counts(name):
    (rows, traffic), found = REDUCED[name], gpu_studies.reduced(name)
    assert found.rows >= rows and found.rows * found.memory <= 0.75 * 80 * 2**30
    assert (found.rest.open_loops, found.rest.conditionals) == (0, 0)
    assert 0 < found.rest.traffic / found.rows <= traffic
    assert not any(loop.conditionals for loop in found.loops)
    # The two jobs of genomes each have a loop that is entered only by a row whose draw gave up.
    assert sum(loop.open_loops > 0 for loop in found.loops) <= 2
    # The last loop is that of sequences, in which a lane's own value is as large as another loop's buffer.
    assert not any(loop.copies for loop in found.loops[:-1])
