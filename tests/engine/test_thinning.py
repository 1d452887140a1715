"""Thinning under a curve, and the stop when the curve breaks its bound."""

import re
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from zombi_jax import Execution
from zombi_jax.engine.job import Job
from zombi_jax.engine.plan import plan_for
from zombi_jax.engine.process import RUNNING, Change, Process
from zombi_jax.engine.random import uniform
from zombi_jax.engine.step import HORIZON
from zombi_jax.engine.thinning import is_kept
from zombi_jax.errors import ModelError
from zombi_jax.rates.modifiers import Curve


@dataclass(frozen=True)
class Arrivals(Process):
    """Counts events until time 2, at a rate that is a curve of time."""

    def start(self, curve, stream):
        return jnp.int32(0), stream

    def propensities(self, curve, count, buffers):
        return [curve.bound]

    def horizon(self, curve, count, time):
        return jnp.float64(2)

    def apply(self, curve, count, buffers, event, stream):
        fired, (share, stream) = event.channel != HORIZON, uniform(stream)
        reading = curve.read(event.time).only_if(fired)
        kept = fired & is_kept(share, reading.value, reading.bound)
        return Change(count + kept, stream, event.time, kept, jnp.where(fired, RUNNING, 0), reading)

    def summary(self, curve, count):
        return count


def counts(curve, replicates=20_000, mode="fused"):
    job = Job(Arrivals(), curve.params(slice(0, replicates)), 1, 1, range(replicates), 10**6)
    return plan_for(Execution(mode=mode), replicates).run_whole(job, None)[0].summary


def test_thinned_events_have_the_integral_of_the_curve_as_their_mean():
    total = counts(Curve("a + t", 3, a=1)).sum()
    assert abs(stats.norm.ppf(stats.poisson.cdf(total, 20_000 * 4))) < 4.9
    assert stats.poisson.cdf(total, 20_000 * 4 * 1.05) < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["fused", "lockstep"])
@pytest.mark.parametrize(("a", "words"), [(1.5, "above its bound of 3"), (-1, "at least 0")])
def test_a_bad_value_stops_the_run_and_is_named(a, words, mode):
    with pytest.raises(ModelError, match=words) as error:
        counts(Curve("a + t", 3, a=np.where(np.arange(300) < 200, 1, a)), 300, mode)
    value, time, replicate = map(float, re.findall(r"-?\d[\d.]*", str(error.value))[:3])
    assert value == pytest.approx(a + time) and not 0 <= value <= 3 and replicate >= 200


def test_a_function_is_told_by_what_it_computes_now():
    def program(function):
        return Curve(function, 1).params(slice(0, 1)).function

    def scaled(x):
        return scale * x

    scale = 1.0
    first = program(scaled)
    assert first == program(lambda y: 1.0 * y)
    scale = 1 + 1e-15
    assert first != program(scaled)
    with pytest.raises(TypeError, match=r"jnp\.where"):
        program(lambda x: 1 if x > 0 else 0)
    with pytest.raises(TypeError, match="as a keyword"):
        program(lambda x: x * np.ones(3))
