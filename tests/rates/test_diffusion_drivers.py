"""Rates that a finished continuous trait drives, and smooth time on the same levels."""

from functools import cache, partial

import jax
import numpy as np
import pytest
from along import SMALL, assert_same_traits
from checks import LEVEL, NEAR, assert_counts, counts_p
from kendall import assert_kendall
from scipy import integrate, stats

from zombi_jax import Execution, Status, genomes, pure, species, traits, validate
from zombi_jax.errors import ModelError
from zombi_jax.genomes import log
from zombi_jax.inference import gradient
from zombi_jax.rates import scope
from zombi_jax.rates.modifiers import Curve, DrivenBy, Exponential, OnTime, OnTotalDiversity
from zombi_jax.trees.paths import PathHistory

slow = pytest.mark.slow
STEM, COUNT = species.parse_trees("a:1;"), 100_000
EDGES = np.linspace(0, 1, 41)
# A standard Brownian motion that reaches 4 has all but surely had its event, so the cap changes no test.
SQUARE, ABOVE = Curve("min(x^2, 16)", 16), Curve("x > 0", 1)
LOCKSTEP = Execution("lockstep")


@cache
def brownian():
    return traits.simulate_continuous(STEM, replicates=COUNT, seed=1)


def unharmed(rate, time=EDGES):
    """The chance of no event at `rate` times the square of a Brownian motion (Cameron and Martin 1944)."""
    return np.cosh(time * np.sqrt(2 * rate)) ** -0.5


def is_exact(times, survival=None):
    """Whether the times of first events pass for those at twice the square, or for another `survival`."""
    cells = np.searchsorted(EDGES, times) - 1
    return counts_p(cells, -np.diff(unharmed(2) if survival is None else survival)) > LEVEL


def first_times(result, table, is_wanted=lambda table: slice(None)):
    events, times = result.joined().tables[table], np.full(len(result), np.inf)
    np.minimum.at(times, events.rows[is_wanted(events)], events["time"][is_wanted(events)])
    return times


def first_switch(rate, **run):
    switch = {"0->1": rate, "1->0": 0}
    return first_times(traits.simulate_discrete(STEM, states=2, start=0, switch=switch, **run), "switches")


def first_loss(rate, **run):
    result = genomes.simulate_genomes_family(STEM, loss=rate, initial_families=1, **run)
    return first_times(result, log.GENES, lambda genes: genes["kind"] == log.LOSS)


@slow
def test_a_switch_has_the_law_of_cameron_and_martin():
    times = first_switch(2 * DrivenBy(brownian(), SQUARE), seed=1)
    assert is_exact(times) and not is_exact(times, unharmed(2 * NEAR))


@pytest.mark.parametrize("read_at", [0, 0.05])
def test_a_simulator_that_holds_its_driver_for_a_tenth_is_rejected(read_at):
    """It reads the trait at the start of each step, or in its middle."""
    random, readings = np.random.default_rng(1), read_at + 0.1 * np.arange(10)
    values = (random.normal(size=(COUNT, 10)) * np.sqrt(np.diff(readings, prepend=0))).cumsum(axis=1)
    with np.errstate(divide="ignore"):
        waits = random.exponential(size=values.shape) / (2 * values**2)
    assert not is_exact(np.where(waits < 0.1, 0.1 * np.arange(10) + waits, np.inf).min(axis=1))


@slow
@pytest.mark.parametrize("unit", [scope.PerCopy, scope.PerLineage])
def test_a_loss_has_that_law_too_and_sees_the_same_path_as_a_switch(unit):
    """Under a rate per lineage, the process is that of ordered genomes."""
    rate = 2 * DrivenBy(brownian(), SQUARE)
    times = first_loss(unit(1) * rate, seed=1)
    assert is_exact(times) and not is_exact(times, unharmed(2 * NEAR))
    either = np.minimum(times, first_switch(rate, seed=1))
    assert is_exact(either, unharmed(4)) and not is_exact(either, unharmed(2) ** 2)


@slow
@pytest.mark.parametrize("model", [{"trend": 1.5}, {"pull": 2.0, "reverts_to": 1.0}])
def test_a_trend_or_a_pull_has_the_law_of_its_riccati_equation(model):
    pull, inflow = model.get("pull", 0), model.get("trend", 2)

    def survival(rate):
        """It is `exp(-a x^2 - b x - c)` from the value `x`, by the formula of Feynman and Kac."""

        def slopes(_, terms):
            a, b, _ = terms
            return rate - 2 * a * (pull + a), 2 * a * (inflow - b) - pull * b, inflow * b + a - b**2 / 2

        return np.exp(-integrate.solve_ivp(slopes, (0, 1), [0, 0, 0], t_eval=EDGES, rtol=1e-9).y[2])

    trait = traits.simulate_continuous(STEM, **model, replicates=COUNT, seed=2)
    times = first_switch(DrivenBy(trait, SQUARE), seed=2)
    assert is_exact(times, survival(1)) and not is_exact(times, survival(NEAR))


def values_at_events(trait, events):
    """The driver's value at each event of a table."""
    values = np.empty(events.size)
    for row in np.flatnonzero(events.counts).tolist():
        own = slice(*events.offsets[row : row + 2])
        found = trait[row : row + 1].values_at(events["time"][own])[0]
        values[own] = found[events["lineage"][own], np.arange(found.shape[1])]
    return values


@slow
@pytest.mark.parametrize("resolution", ["family", "ordered", "nucleotide"])
def test_every_event_falls_where_the_path_lets_it(resolution):
    """The schedule and the jumps cut the path into pieces, which each process must keep track of."""
    trait = traits.simulate_continuous(
        SMALL, rate=OnTime({0: 1, 0.8: 3}), at_speciation=1, replicates=60, seed=3
    )
    factor, names = DrivenBy(trait, ABOVE), log.FAMILY_EVENTS if resolution == "family" else log.EVENTS
    model, tables = {"initial_families": 3, "wgd": 0.3 * factor, "retention": 0.5}, [log.GENES, log.WGDS]
    model["families"] = [genomes.family("own", loss=2 * factor)]
    if resolution == "ordered":
        model, tables = model | {"chromosomes": 2}, [log.MOVES, log.WGDS]
    if resolution == "nucleotide":
        model, tables, names = {"chromosomes": 2, "genes": 4}, ["block_events"], log.NAMES.values()
    model |= dict.fromkeys(names, 0.6 * factor)
    simulate = partial(getattr(genomes, f"simulate_genomes_{resolution}"), SMALL, **model, seed=3)
    result = simulate()
    assert all(counts.sum() > 5 for counts in result.event_counts.values())
    for events in (result.joined().tables[name] for name in tables):
        assert (values_at_events(trait, events.only(events["time"] > 0)) > 0).all()
    if resolution == "family":
        lockstep = simulate(execution=LOCKSTEP, trace=True)
        np.testing.assert_equal(lockstep.event_counts, result.event_counts)
        np.testing.assert_array_equal(lockstep.profiles, result.profiles)
        assert validate.check_trace(lockstep).passed


@slow
def test_switches_are_the_same_in_every_mode_and_without_their_history():
    trait = traits.simulate_continuous(SMALL, pull=1, reverts_to=0, replicates=200, seed=4)
    switch = {"0->1": 3 * DrivenBy(trait, ABOVE) * OnTotalDiversity(9), "1->0": Exponential(0.5)}
    simulate = partial(traits.simulate_discrete, SMALL, states=2, switch=switch, seed=4)
    result = simulate(trace=True)
    switches = result[:40].joined().tables["switches"]
    assert (values_at_events(trait[:40], switches.only(switches["state"] == 1)) > 0).all()
    assert validate.check_trace(result).passed
    assert_same_traits(result, simulate(execution=LOCKSTEP), 1e-9)
    np.testing.assert_array_equal(simulate(record="nodes").node_values, result.node_values)


@slow
def test_the_pure_functions_follow_the_same_path_and_flag_a_bad_curve():
    def model(trait, top):
        return {"states": 2, "switch": DrivenBy(trait, Curve("2 * sigmoid(x)", top))}

    def replicate(key, top):
        return pure.discrete(key, SMALL, **model(pure.continuous(key, SMALL, trend=0.5), top))

    with jax.enable_x64(True):
        both = jax.jit(jax.vmap(replicate, (0, None)))
        good, bad = (jax.device_get(both(pure.key(5, np.arange(50)), top)) for top in (2.0, 1.0))
    trait = traits.simulate_continuous(SMALL, trend=0.5, replicates=50, seed=5)
    states = traits.simulate_discrete(SMALL, **model(trait, 2), seed=5).node_values
    np.testing.assert_array_equal(good.values[:, : states.shape[1]], states)
    assert Status.BAD_CURVE in bad.status
    with pytest.raises(ModelError, match="above its bound of 1"):
        traits.simulate_discrete(SMALL, **model(trait, 1), seed=5, on_limit="flag")


@slow
def test_the_validation_notices_a_path_without_its_bridges(monkeypatch):
    check = partial(validate.check_installation, 3 * 10**6, cases="traits-driven", seed=1)
    assert check().passed
    pieces = PathHistory.pieces

    def straight(history, branches):
        steps, paths = pieces(history, branches)
        return steps, paths._replace(numbers=paths.numbers * [1, 1, 1, 1, 0])

    monkeypatch.setattr(PathHistory, "pieces", straight)
    assert not check().passed


@slow
def test_the_score_of_a_driven_switch_gives_its_gradient():
    trait = traits.simulate_continuous(STEM, replicates=1_000_000, seed=7)
    result = traits.simulate_discrete(STEM, states=2, switch=2 * DrivenBy(trait, ABOVE), scores=True, seed=7)
    # The time above 0 has the mean 1/2, so the mean number of switches, and its slope in the log rate, is 1.
    value, error = gradient(result, result.event_counts["switch"])["switch"]
    assert abs(value - 1) < 4.9 * error < abs(value - NEAR)


@slow
@pytest.mark.parametrize("unit", [scope.PerCopy, scope.Global])
def test_genes_under_smooth_time_have_the_law_of_kendall(unit):
    """The scope of origination decides whether the families are simulated together."""
    model = {"duplication": Exponential(0.7), "loss": 0.5 * OnTime(Curve("1 + sin(5 * t)", 2))}
    model["origination"] = Exponential(-2) * (scope.Global(3) if unit is scope.Global else 3)
    result = genomes.simulate_genomes_family(STEM, **model, initial_families=1, replicates=60_000, seed=6)
    assert_kendall(result.profiles[:, 0, 0], lambda t: np.exp(0.7 * t), lambda t: 0.5 + np.sin(5 * t) / 2, 1)
    laws = (stats.poisson(-1.5 * np.expm1(-2) * x).pmf(np.arange(20)) for x in (1, NEAR))
    assert_counts(result.event_counts["origination"], *laws)


def test_what_a_diffusion_cannot_drive_is_refused():
    trait = brownian()[:3]
    with pytest.raises(ValueError, match="needs a bound"):
        DrivenBy(trait, Curve("exp(x)"))
    with pytest.raises(ValueError, match="no exact draw"):
        traits.simulate_continuous(STEM, rate=DrivenBy(trait, SQUARE))
    with pytest.raises(ValueError, match="another tree"):
        traits.simulate_discrete(species.parse_trees("a:2;"), states=2, switch=DrivenBy(trait, SQUARE))
