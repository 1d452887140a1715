"""The loops of closed forms give the same records, from the host and inside a caller's program."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks import gpu_closed, gpu_counts
from zombi_jax import Execution, species
from zombi_jax.columns.ragged import Table
from zombi_jax.engine import closed_form, random
from zombi_jax.engine.devices import on_host
from zombi_jax.engine.plan import plan_for
from zombi_jax.rates.factors import Spreads
from zombi_jax.trees.branch_process import Address
from zombi_jax.trees.random_factors import draw_factors, draw_family_factors
from zombi_jax.trees.segments import branch_table

COUNT = 40
BRANCHES = branch_table(species.simulate_species_tree(1.0, 0.3, total_time=2, replicates=COUNT, seed=1).nodes)
ADDRESS, ROWS = Address(5, 3, range(COUNT), None), np.arange(COUNT)
LOGNORMAL, GAMMA = (
    Spreads(np.array([0.2]), np.linspace(0.1, 1, COUNT), ()),
    Spreads(None, None, (np.ones(1),)),
)


def factors_in(mode, spreads):
    return draw_factors(BRANCHES, ROWS, (spreads,), ADDRESS, plan_for(Execution(mode), COUNT), None)[:, 0]


@pytest.fixture(params=["scalar", "batched"])
def embedded_loop(request, monkeypatch):
    """Inside a caller's program, the CPU takes this loop."""
    if request.param == "batched":
        monkeypatch.setattr(closed_form, "by_platform", lambda _, lockstep, tasks: lockstep(tasks))
    closed_form.run_embedded.clear_cache()
    yield
    closed_form.run_embedded.clear_cache()


def test_lockstep_gives_the_factors_of_the_scalar_loop():
    np.testing.assert_allclose(factors_in("lockstep", LOGNORMAL), factors_in("fused", LOGNORMAL), rtol=1e-12)


@pytest.mark.slow
def test_a_lane_whose_draw_gave_up_runs_again(monkeypatch):
    expected = factors_in("fused", GAMMA)
    monkeypatch.setattr(random, "_PROPOSALS", 1)  # so that a tenth of the pairs of draws give up
    np.testing.assert_allclose(factors_in("lockstep", GAMMA), expected, rtol=1e-12)


def test_a_traced_tree_gets_the_factors_of_the_ordinary_call(embedded_loop):
    is_node = np.arange(BRANCHES.counts.max() + 3) < BRANCHES.counts[:, None]
    columns = {name: np.zeros(is_node.shape, x.dtype) for name, x in BRANCHES.columns.items()}
    for name, column in columns.items():
        column[is_node] = BRANCHES[name]

    def one(columns, count, replicate, spread):
        address, spreads = ADDRESS._replace(ids=replicate[None]), LOGNORMAL._replace(lognormal=spread[None])
        return draw_factors(Table.of(count[None], columns), ROWS[:1], (spreads,), address, None, None)[:, 0]

    given = columns, BRANCHES.counts, ROWS, LOGNORMAL.lognormal
    with on_host():
        nested = jax.jit(jax.vmap(jax.vmap(one)))(
            *jax.tree.map(lambda x: x.reshape(4, -1, *x.shape[1:]), given)
        )
    factors = np.reshape(nested, is_node.shape)
    np.testing.assert_allclose(factors[is_node], factors_in("fused", LOGNORMAL), rtol=1e-12)
    assert not factors[~is_node].any()


def test_traced_families_get_the_factors_of_the_ordinary_call():
    draw = partial(draw_family_factors, spreads=Spreads(None, np.array([0.5]), ()), cancelled=None)
    address = ADDRESS._replace(ids=range(7, 8))
    expected = draw(np.array([5]), address=address, plan=plan_for(Execution("fused"), 1))
    with on_host():
        padded = jax.jit(partial(draw, address=address, plan=None, capacity=8))(jnp.array([5]))
    assert len(set(expected)) == 5
    np.testing.assert_allclose(np.asarray(padded)[:5], expected, rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Brownian motion, a tree each", "HKY85", "HKY85, 100 sites on gene trees"])
def test_the_batches_of_a_large_card_are_full(name):
    with gpu_counts.as_on_a_card(80):
        chunk = gpu_closed.chunk_of(gpu_closed.calls()[name])
    assert 0.8 <= chunk.useful <= 1
