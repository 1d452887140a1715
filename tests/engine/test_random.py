"""The random streams, the Gillespie step and the weighted pick."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import LEVEL, NEAR, assert_continuous, assert_counts
from jax.extend.random import threefry_2x32
from scipy import stats

from zombi_jax.engine import random
from zombi_jax.engine.elementary import exp, minus_log
from zombi_jax.engine.step import HORIZON, step
from zombi_jax.engine.sumtree import SumTree


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def streams(count, seed=1, level=1):
    words = (np.asarray(x, np.uint64) for x in (seed, level, np.arange(count)))
    return random.Stream(*random.open_streams(*words))


def draws(function, count=200_000, **address):
    return jax.device_get(jax.jit(jax.vmap(lambda stream: function(stream)[0]))(streams(count, **address)))


@pytest.mark.parametrize(("seed", "level"), [(0, 0), (2**64 - 1, 2**17 + 3), (0x13198A2E03707344, 5)])
def test_an_address_is_hashed_as_by_the_threefry_of_jax(seed, level):
    def hashed(key, counter):
        high, low = threefry_2x32(*(np.array(divmod(x, 2**32), np.uint32) for x in (key, counter))).tolist()
        return high << 32 | low

    ids = [0, 7, 2**30, 2**62 - 1]
    found = random.open_streams(*(np.asarray(x, np.uint64) for x in (seed, level, ids)))
    key = hashed(seed, level << 32)
    assert found.tolist() == [[hashed(key, 4 * each + word) for each in ids] for word in range(4)]


def test_words_are_those_of_the_published_generator():
    stream, words = random.Stream(*jnp.arange(1, 5, dtype=jnp.uint64)), []
    for _ in range(4):
        word, stream = random.next_word(stream)
        words.append(int(word))
    assert words == [41943041, 58720359, 3588806011781223, 3591011842654386]


@pytest.mark.parametrize("word", [0, 2**64 - 1])
def test_the_extreme_words_give_a_finite_positive_wait(word):
    stream = random.Stream(*jnp.array([0, 1, 1, word], jnp.uint64))
    assert int(random.next_word(stream)[0]) == word
    assert 0 < random.uniform(stream)[0] < 1
    assert 0 < random.exponential(stream)[0] < 40


@pytest.mark.parametrize("other", [{"seed": 2}, {"seed": 1 + 2**32}, {"seed": 1 + 2**63}, {"level": 2}])
def test_every_part_of_an_address_gives_an_independent_stream(other):
    first, second = draws(random.uniform), draws(random.uniform, **other)
    assert not np.intersect1d(first, second).size
    cells = (10 * first).astype(int) * 10 + (10 * second).astype(int)
    assert_counts(cells, np.full(100, 0.01), np.repeat([0.0105, 0.0095], 50))


def test_normal_pairs_are_normal_and_independent():
    first, second = draws(random.normal_pair).T
    for sample in first, second, (first + second) / 2**0.5, (first - 2 * second) / 5**0.5:
        assert_continuous(sample, stats.norm.cdf, stats.norm(scale=NEAR).cdf)


def test_normal_pairs_have_full_precision():
    turn = draws(lambda stream: random.uniform(random.uniform(stream)[1]))
    expected = -np.sqrt(2 * draws(random.exponential)) * np.exp(2j * np.pi * turn)
    np.testing.assert_allclose(draws(random.normal_pair) @ [1, 1j], expected, rtol=1e-14)


def test_the_exponential_function_has_full_precision():
    points = np.append(
        np.random.default_rng(1).uniform(-1, 1, 10**5) ** 5 * 708, [0, -709.1, -np.inf, np.nan]
    )
    *_, one, low, lowest, invalid = values = np.asarray(jax.jit(jax.vmap(exp))(points))
    assert (abs(values[:-4] / np.exp(points[:-4]) - 1) < 4e-16 * (1 + abs(points[:-4]))).all()
    assert (one, low, lowest) == (1, 0, 0) and np.isnan(invalid)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [0.3, 1.0, 11.0])
def test_gamma_pairs(shape):
    first, second = draws(lambda stream: random.gamma_pair(jnp.float64(shape), stream)).T
    for sample, k in (first, shape), (second, shape), ((first + second) / 2, 2 * shape):
        assert_continuous(sample, stats.gamma(k, scale=1 / k).cdf, stats.gamma(k, scale=NEAR / k).cdf)


def events(rates, horizon):
    return draws(lambda stream: step(list(jnp.array(rates)), jnp.float64(2), jnp.float64(horizon), stream))


def test_a_step_waits_for_the_total_and_chooses_in_proportion():
    event = events([0.0, 3.0, 0.0, 2.0, 1.0, 0.0], np.inf)
    assert_continuous(event.time - 2, stats.expon(scale=1 / 6).cdf, stats.expon(scale=NEAR / 6).cdf)
    assert_counts(event.channel, np.array([0, 3, 0, 2, 1, 0]) / 6, np.array([0, 3.15, 0, 2, 1, 0]) / 6.15)
    assert stats.ks_2samp(*(event.time[event.channel == channel] for channel in (1, 4))).pvalue > LEVEL


def test_a_wait_beyond_the_horizon_is_dropped():
    event = events([1.0, 1.0], 2.5)
    censored = event.channel == HORIZON
    assert (event.time[censored] == 2.5).all() and (event.time[~censored] < 2.5).all()
    assert_counts(1 - censored, [np.exp(-1)], [np.exp(-NEAR)])


@pytest.mark.parametrize(("horizon", "time"), [(5.0, 5.0), (np.inf, 2.0)])
def test_nothing_fires_at_a_total_rate_of_zero(horizon, time):
    event = events([0.0, 0.0], horizon)
    assert (event.channel == HORIZON).all() and (event.time == time).all()


@pytest.mark.parametrize("capacity", [70, 5000])
def test_a_sum_tree_picks_as_a_running_sum_does(capacity):
    """Under splits and removals, with stale values in the buffer and weights of very different sizes."""
    rng, tree = np.random.default_rng(3), SumTree(capacity)
    write, pick, total = map(jax.jit, (tree.write, tree.pick, tree.total))
    buffer, weights = tree.allocate() + 1e30, [1.0]
    buffer = write(buffer, (np.int32(0),) * 2, (1.0, 1.0), np.int32(1))
    for turn in range(600):
        slot = rng.integers(len(weights))
        if len(weights) == 1 or (len(weights) < 70 and rng.random() < (0.75 if turn % 300 < 180 else 0.2)):
            weights[slot], on_top = np.exp(rng.normal(0, 5, 2)) * [1, rng.random() < 0.8]
            weights.append(on_top)
            top, in_slot = len(weights) - 1, weights[slot]
        else:
            top, on_top, in_slot = len(weights) - 1, weights[-1], weights[-1]
            weights[slot] = in_slot
            weights.pop()
        count, share = np.int32(len(weights)), rng.random()
        buffer = write(buffer, (np.int32(top), np.int32(slot)), (float(on_top), float(in_slot)), count)
        assert total(buffer, count) == pytest.approx(sum(weights), rel=1e-14)
        if sum(weights):
            assert pick(buffer, count, share) == np.searchsorted(np.cumsum(weights), share * sum(weights))
            assert weights[pick(buffer, count, 1 - 2.0**-53)] > 0


def test_the_logarithm_is_exact_to_rounding_at_both_ends():
    spread = np.random.default_rng(1).random(20_000)
    shares = np.concatenate([spread, spread**9, 1 - spread**9 / 2 - 2.0**-53, np.arange(1, 256) / 256])
    np.testing.assert_allclose(jax.jit(jax.vmap(minus_log))(shares), -np.log(shares), rtol=5e-16)
