"""Independent families as rows of their own: how they are joined again, and their steps of fixed length."""

from functools import partial
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from along import SMALL
from checks import NEAR, assert_counts
from scipy import stats

from zombi_jax import Execution, LimitError, Status
from zombi_jax.columns.ragged import Table
from zombi_jax.engine import fused
from zombi_jax.engine.xla import numerics, without_open_loops
from zombi_jax.genomes import log, simulate_genomes_family
from zombi_jax.genomes.search import find, index_of
from zombi_jax.species import parse_trees

MODEL = dict(duplication=0.5, transfer=0.4, loss=0.5, origination=1.0, initial_families=12, seed=41)
simulate = partial(simulate_genomes_family, SMALL)


def genes_of(result):
    return result.take(np.arange(len(result))).tables[log.GENES]


def assert_same_history(first, second):
    np.testing.assert_array_equal(first.status, second.status)
    ours, theirs = genes_of(first), genes_of(second)
    np.testing.assert_array_equal(ours.offsets, theirs.offsets)
    for name, column in ours.columns.items():
        np.testing.assert_allclose(column, theirs[name], rtol=1e-12)


def test_families_and_gene_lineages_are_numbered_in_the_order_of_the_log():
    result = simulate(**MODEL, replicates=20)
    for row in range(20):
        genes = genes_of(result).take(slice(row, row + 1))
        opens, begins = np.isin(genes["kind"], [log.FOUNDER, log.ORIGINATION]), genes["kind"] != log.LOSS
        np.testing.assert_array_equal(genes["family"], np.cumsum(opens) - 1)
        np.testing.assert_array_equal(genes["kind"][opens] == log.FOUNDER, np.arange(opens.sum()) < 12)
        np.testing.assert_array_equal(genes["line"][opens], (np.cumsum(begins) - 1)[opens])
        np.testing.assert_array_equal(genes["family"][begins][genes["line"]], genes["family"])


def test_a_family_does_not_depend_on_how_many_others_there_are():
    few, many = (simulate(**MODEL | dict(initial_families=n), replicates=5).profiles for n in (4, 12))
    np.testing.assert_array_equal(few[:, :4], many[:, :4])


def test_the_families_of_a_replicate_are_independent():
    kept = simulate_genomes_family(
        parse_trees("a:1;"), loss=0.7, initial_families=10, replicates=40_000, seed=41
    )
    laws = (stats.binom(10, np.exp(-rate)).pmf(np.arange(11)) for rate in (0.7, 0.7 * NEAR))
    assert_counts(kept.profiles.sum(axis=(1, 2)), *laws)


@pytest.mark.parametrize("budget", [40, 900])
def test_a_budget_that_ends_within_a_replicate_changes_nothing(budget):
    run = partial(simulate, **MODEL, replicates=8, max_events=190, on_limit="flag")
    whole = run()
    assert set(whole.status.tolist()) == {0, Status.EVENT_LIMIT}
    with patch.object(fused, "BUDGET", budget):
        assert_same_history(whole, run())


def test_the_families_of_a_replicate_share_its_limit():
    # Each founder takes one step to begin and one to end, and the pass without originations takes one.
    run = partial(simulate, initial_families=[49, 50, 0], max_events=100)
    assert run(on_limit="flag").status.tolist() == [0, Status.EVENT_LIMIT, 0]
    with pytest.raises(LimitError, match=r"replicate 1 .* founding genome is too large"):
        run()


def test_families_that_explode_spend_one_limit_between_them():
    steps = []

    def counting(*arguments, run=fused.run_fused):
        batch = run(*arguments)
        steps.append(batch.outcomes.steps.sum())
        return batch

    with patch.object(fused, "run_fused", counting):
        result = simulate(duplication=4.0, max_events=5000, on_limit="flag", replicates=10, seed=41)
    assert (result.status == Status.EVENT_LIMIT).all() and 10 * 5000 <= sum(steps) <= 10 * 5100


def test_a_trace_has_the_originations_and_then_the_families_of_each_replicate():
    result = simulate(**MODEL, replicates=6, trace=True)
    trace = result.trace
    for row in range(6):
        own = trace[trace.replicate == row]
        assert (np.diff(own.state) >= 0).all() and set(own.state.tolist()) == {0, 1}
        assert (own.channel == log.ORIGINATION).sum() == result.event_counts["origination"][row]
        assert (own.time == own.holding_time).sum() == 1 + result.n_families[row]


def test_a_search_of_fixed_length_finds_the_key_or_says_that_it_gave_up():
    random = np.random.default_rng(41)
    keys = np.sort(np.concatenate([random.uniform(size=200), 0.5 + np.arange(40) * 1e-9, np.full(9, 0.25)]))
    values = np.concatenate([keys, keys - 1e-10, random.uniform(0, keys[-1], 500)])
    with numerics():
        index = jax.tree.map(lambda x: x[0], index_of(Table.of([len(keys)], {}), keys, np.zeros(1, int)))
        exact = jax.vmap(lambda value: find(index, value)[0])(values)
        with without_open_loops(True):
            found, has_ended = jax.jit(jax.vmap(partial(find, index)))(values)
    np.testing.assert_array_equal(exact, np.searchsorted(keys, values))
    np.testing.assert_array_equal(np.asarray(found)[has_ended], np.asarray(exact)[has_ended])
    is_crowded = np.abs(values - 0.5) < 2e-3
    assert np.asarray(has_ended)[~is_crowded].all() and not np.asarray(has_ended)[is_crowded].all()


def test_a_value_below_all_keys_finds_the_first_also_in_a_traced_index():
    # The padding of an interval that begins near the root has negative positions.
    def first(keys, value):
        index = index_of(Table(jnp.array([0, 4]), {"key": keys}), keys, np.zeros(1, int))
        return find(jax.tree.map(lambda x: x[0], index), value)[0]

    with numerics():
        assert jax.jit(first)(np.arange(1.0, 5.0), -3.0) == 0


@pytest.mark.slow
def test_a_crowd_of_short_branches_gives_the_same_history_in_lockstep():
    tree = parse_trees("(" + "(" * 40 + "a:1" + ",:0):1e-7" * 40 + ",b:1):0.2;", ragged="extinct")
    run = partial(simulate_genomes_family, tree, **MODEL | dict(duplication=2.0), replicates=60)
    with patch("zombi_jax.engine.lockstep.run_fused", wraps=fused.run_fused) as on_the_cpu:
        assert_same_history(run(), run(execution=Execution("lockstep")))
    assert on_the_cpu.called
