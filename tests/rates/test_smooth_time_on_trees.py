"""Smooth time on the switches and the WGDs of a given tree."""

import numpy as np
import pytest
from checks import NEAR, assert_counts
from scipy import integrate, stats

from zombi_jax import genomes, joint, species, traits, validate
from zombi_jax.rates.modifiers import Curve, DrivenBy, Exponential, OnTime

pytestmark = pytest.mark.slow

BRANCH = species.simulate_species_tree(0.0, total_time=2.0)
RATE = Exponential(-0.6) * OnTime(Curve("1 + sin(3 * t)", 2))
MEAN = integrate.quad(lambda t: np.exp(-0.6 * t) * (1 + np.sin(3 * t)), 0, 2)[0]
RUN = {"replicates": 20_000, "seed": 1}


def switches():
    result = traits.simulate_discrete(BRANCH, states=2, switch=RATE, trace=True, **RUN)
    assert validate.check_trace(result).passed
    return result.event_counts["switch"]


def switches_that_drive_another_trait():
    rates = {"a": RATE, "b": DrivenBy("traits:a", {1: 2})}
    both = {name: traits.discrete(states=2, switch=rate) for name, rate in rates.items()}
    return joint.simulate_traits(BRANCH, both, **RUN)["a"].event_counts["switch"]


def switches_in_a_growing_tree():
    model = {"birth": 0 * DrivenBy("trait", {1: 2}), "trait": traits.discrete(states=2, switch=RATE)}
    return joint.simulate_joint(**model, total_time=2, **RUN).event_counts["switch"]


def whole_genome_duplications():
    model = {"wgd": RATE, "retention": 1, "initial_families": 1}
    result = genomes.simulate_genomes_family(BRANCH, **model, record="counts", **RUN)
    return np.log2(result.profiles[:, 0, 0]).astype(int)


@pytest.mark.parametrize(
    "counts",
    [switches, switches_that_drive_another_trait, switches_in_a_growing_tree, whole_genome_duplications],
)
def test_the_events_are_poisson_with_the_integral_as_their_mean(counts):
    assert_counts(counts(), *(stats.poisson.pmf(np.arange(20), MEAN * x) for x in (1, NEAR)))


def test_the_numbers_of_curves_are_named_as_users_write_them():
    names = (RATE * OnTime({0: 1})).numbers("birth")
    assert {"birth.Exponential.rate", "birth.OnTime.bound", "birth.OnTime2.factor0"} < names.keys()
