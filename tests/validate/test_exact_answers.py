"""`generator_benchmarks` against closed forms and SciPy."""

import numpy as np
import pytest
from scipy import linalg, sparse, stats

from zombi_jax.rates import modifiers as mod
from zombi_jax.validate import generator_benchmarks


def closed(jumps):
    return jumps - (sparse.diags_array if sparse.issparse(jumps) else np.diag)(jumps.sum(axis=1))


def van_loan(generator, start, time):
    size = len(generator)
    whole = linalg.expm(np.block([[generator, np.eye(size)], [np.zeros((size, 2 * size))]]) * time)
    return start @ whole[:size, :size], start @ whole[:size, size:]


@pytest.mark.parametrize("seed", range(12))
def test_random_piecewise_generators(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(2, 60)
    first, second = (
        closed(rng.exponential(size=(size, size)) * (rng.random((size, size)) < 0.3)) for _ in "ab"
    )
    start = rng.dirichlet(np.ones(size))
    middle, early = van_loan(first, start, 0.4)
    final, late = van_loan(second, middle, 0.9)
    exact = generator_benchmarks({0: first, 0.4: sparse.csr_array(second), 5: first}, start, total_time=1.3)
    np.testing.assert_allclose(exact.probabilities, final, atol=1e-12)
    np.testing.assert_allclose(exact.occupation, early + late, atol=1e-12)
    flows = (early[:, None] * first + late[:, None] * second) * (1 - np.eye(size))
    np.testing.assert_allclose(exact.transitions.toarray(), flows, atol=1e-11)
    scaled = generator_benchmarks(first * mod.OnTime({0: 1, 0.4: 0}), start, total_time=9)
    np.testing.assert_allclose(scaled.probabilities, middle, atol=1e-12)


def test_a_slow_leak_from_a_very_fast_pair():
    exact = generator_benchmarks(closed(np.array([[0, 1e15, 0], [1e15, 0, 1], [0, 0, 0]])), 0, total_time=3)
    left = -np.expm1(-1.5)
    np.testing.assert_allclose(exact.probabilities[2], left, rtol=1e-11)
    np.testing.assert_allclose(exact.occupation, [left, left, 3 - 2 * left], rtol=1e-11)
    np.testing.assert_allclose(exact.transitions[0, 1], 1e15 * left, rtol=1e-11)


@pytest.mark.parametrize(
    ("death", "time"), [(0.0, 2.0), (1.0, 2.0), (100.0, 50.0)], ids=["mild", "stiff", "very stiff"]
)
def test_immigration_and_death_on_a_hundred_thousand_states(death, time):
    count, rate = np.arange(100_000), 500.0
    generator = closed(sparse.diags_array([np.full(99_999, rate), death * count[1:]], offsets=[1, -1]))
    exact = generator_benchmarks(generator, 0, total_time=time)
    mean = rate * -np.expm1(-death * time) / death if death else rate * time
    np.testing.assert_allclose(exact.probabilities, stats.poisson.pmf(count, mean), atol=1e-9)
    integral = (rate * time - mean) / death if death else rate * time**2 / 2
    assert exact.occupation @ count == pytest.approx(integral, rel=1e-7)
    assert exact.transitions.diagonal(1).sum() == pytest.approx(rate * time, rel=1e-9)


@pytest.mark.parametrize(
    ("generator", "cause"),
    [
        ([[-1, 1], [2, -1]], "row 1 sums to 1"),
        ([[-1, 2], [1, -2]], "transpose"),
        ([[0.5, 0.5], [0.1, 0.9]], "probabilities"),
        ([[1, -1], [0, 0]], "from state 0 to state 1"),
        ([[np.nan, 1], [0, 0]], "finite"),
        ([[-1, 1]], "square"),
    ],
)
def test_what_is_no_generator_is_refused(generator, cause):
    with pytest.raises(ValueError, match=cause):
        generator_benchmarks(generator, 0, total_time=1)
