"""The hits of a branch leave each site with a Poisson number of steps, independently of the other sites."""

import string

import jax
import numpy as np
import pytest
from checks import assert_counts
from scipy import stats

from zombi_jax import Execution, sequences, species
from zombi_jax.engine.devices import on_host
from zombi_jax.sequences import draws

# A chain that only counts upwards, so that a site's last state is the number of its steps.
COUNTER = sequences.from_generator(
    np.roll(np.eye(26), 1, axis=1) - np.eye(26), string.ascii_uppercase, np.eye(26)[0], normalise=False
)


def steps_on(length, sites, replicates, mode="fused", model=COUNTER):
    tree = species.parse_trees(f"(a:{length},b:{length});", ragged="keep")
    given = {"model": model, "length": sites, "replicates": replicates, "execution": Execution(mode)}
    return sequences.simulate_sequences(tree, **given, seed=1).tip_states


@pytest.mark.parametrize("length", [0.03, 0.4999, 0.5, 1.8])
@pytest.mark.slow
def test_a_site_takes_a_poisson_number_of_steps(length):
    law, near_miss = (stats.poisson.pmf(np.arange(25), x * length) for x in (1, 1.02))
    assert_counts(steps_on(length, 100, 40_000).ravel(), law, near_miss)


@pytest.mark.parametrize("sites", [3, 100])
def test_the_sites_that_change_are_binomial_in_number(sites):
    changed = np.count_nonzero(steps_on(0.3, sites, 40_000), axis=2).ravel()
    law, near_miss = (stats.binom.pmf(np.arange(sites), sites, -np.expm1(-x)) for x in (0.3, 0.315))
    assert_counts(changed, law, near_miss)


@pytest.mark.slow
@pytest.mark.parametrize("model", [COUNTER, COUNTER.across_sites(5.0)], ids=["plain", "rate classes"])
def test_hits_made_together_leave_what_they_leave_in_turn(model):
    lengths = {mode: steps_on(0.4999, 1023, 64, mode, model) for mode in ("fused", "lockstep")}
    np.testing.assert_array_equal(*lengths.values())
    assert lengths["fused"].max() > 4


def test_the_table_of_poisson_numbers_has_their_chances():
    means = np.geomspace(1e-3, 512, 50)
    with on_host():
        rounded = np.asarray(jax.jit(draws.poisson_above)(means, np.zeros(50, np.uint64))[1])
    assert (means <= rounded).all() and (rounded <= np.maximum(1.125 * means, draws.LEAST_MEAN)).all()
    rows = rounded.view(np.int64) >> draws._DROPPED_BITS
    for mean, row in zip(rounded, rows, strict=True):
        size = 2 ** draws._column_bits(row)
        columns = draws._poisson_table().reshape(-1, draws.BLOCK)[row - draws._FIRST_ROW, :size].astype(int)
        own = (columns >> draws.SITE_BITS) / 2**draws._COLUMN_BITS
        chances = (own + np.bincount(columns % draws.BLOCK, 1 - own, size)) / size
        np.testing.assert_allclose(chances, stats.poisson.pmf(np.arange(size), mean), rtol=1e-11, atol=1e-16)
        assert stats.poisson.sf(size - 1, mean) < 1e-18
