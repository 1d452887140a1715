"""A job inside the caller's program has the events of the same job on the host, in either loop."""

import math
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from zombi_jax import traits
from zombi_jax.engine import embedded, random
from zombi_jax.engine.embedded import run_embedded
from zombi_jax.engine.fused import run_fused
from zombi_jax.engine.lane import Queue
from zombi_jax.engine.recorders import Log, Recorder, Write
from zombi_jax.engine.xla import get, numerics
from zombi_jax.errors import Status
from zombi_jax.joint.simulate import JointSimulator
from zombi_jax.models import BirthDeath, Options, StateDependent
from zombi_jax.rates.modifiers import ByLineage, DrivenBy
from zombi_jax.species.simulate import TreeSimulator


@pytest.fixture(params=["scalar", pytest.param("batched", marks=pytest.mark.slow)], autouse=True)
def loop(request, monkeypatch):
    """Either loop on the CPU. The batched one takes its queue through three widths."""
    if request.param == "batched":
        monkeypatch.setattr(embedded, "_run_queue", partial(embedded.in_lockstep, is_gpu=False))
        monkeypatch.setattr(embedded, "widths_for", lambda *_: [16, 4, 2])
    embedded._run.clear_cache()
    with numerics():
        yield request.param
    embedded._run.clear_cache()


def trees(count, **changes):
    model = BirthDeath.of(**dict(birth=1.0, death=0.5, total_time=2.5, min_extant=1) | changes)
    return replace(TreeSimulator(model, Options.of()).job(7, range(count), slice(0, count)), capacity=64)


@pytest.mark.parametrize("rows", [1, 3])
def test_each_mapped_job_has_the_log_of_its_rows_or_is_flagged(rows):
    job, size = trees(40 * rows), 12 * rows
    expected = run_fused(job, math.inf)
    run = jax.vmap(jax.vmap(lambda ids: run_embedded(replace(job, ids=ids), Log(size))))
    outcomes, logs = jax.tree.map(
        lambda x: np.asarray(x).reshape(40, -1), run(jnp.arange(40 * rows).reshape(8, 5, rows))
    )
    counts = expected.outcomes.records.reshape(40, rows).sum(axis=1)
    complete = (outcomes.status == 0).all(axis=1)
    assert 10 < complete.sum() < 40 and not complete[counts > size].any()
    assert set(outcomes.status.ravel()) == {0, Status.SIZE_LIMIT}
    for index in np.flatnonzero(complete):
        records = slice(counts[:index].sum(), counts[: index + 1].sum())
        for column, whole in zip(logs, expected.records, strict=True):
            np.testing.assert_allclose(column[index, : counts[index]], whole[records], rtol=1e-12)


@dataclass(frozen=True)
class LatestByFate(Recorder):
    """The time of the last speciation and of the last extinction, and twice that of the last event."""

    def tables(self, record):
        return jnp.zeros(3)

    def writes(self, params, place, change):
        return Write(jnp.array([change.record.fate, 2]), change.record.time * jnp.array([1, 2]))


@dataclass(frozen=True)
class CountsByFate(Recorder):
    adds = True

    def tables(self, record):
        return jnp.zeros(2, jnp.int32)

    def writes(self, params, place, change):
        return Write(change.record.fate, 1)


def logs_of(job):
    batch = run_fused(job, math.inf)
    cuts = np.cumsum(batch.outcomes.records)[:-1]
    return np.split(batch.records.time, cuts), np.split(batch.records.fate, cuts)


def test_the_last_write_to_an_entry_stays():
    job = trees(30, min_extant=0)
    tables = jax.vmap(lambda id: run_embedded(replace(job, ids=id[None]), LatestByFate())[1])(jnp.arange(30))
    expected = [
        [time[fate == 0].max(initial=0), time[fate == 1].max(initial=0), 2 * time.max(initial=0)]
        for time, fate in zip(*logs_of(job), strict=True)
    ]
    np.testing.assert_allclose(tables, expected, rtol=1e-12)


def test_the_rows_of_a_job_add_to_one_table_and_a_flagged_row_adds_nothing():
    job, status = trees(30, min_extant=0), np.where(np.arange(30) % 4, 0, Status.BAD_MODEL).reshape(6, 5)
    outcomes, tables = jax.vmap(lambda ids, x: run_embedded(replace(job, ids=ids), CountsByFate(), x))(
        jnp.arange(30).reshape(6, 5), status
    )
    counts = np.array([np.bincount(fate, minlength=2) for fate in logs_of(job)[1]]).reshape(6, 5, 2)
    np.testing.assert_array_equal(tables, (counts * (status == 0)[..., None]).sum(axis=1))
    np.testing.assert_array_equal(outcomes.status, status)
    assert not outcomes.steps[status != 0].any()


@pytest.mark.slow
def test_a_draw_that_gives_up_changes_no_replicate(monkeypatch):
    monkeypatch.setattr(random, "_PROPOSALS", 1)
    job = trees(30, birth=ByLineage(0.9, dist="gamma"), total_time=1, min_extant=0)
    tables = jax.vmap(lambda id: run_embedded(replace(job, ids=id[None]), CountsByFate())[1])(jnp.arange(30))
    np.testing.assert_array_equal(tables, [np.bincount(fate, minlength=2) for fate in logs_of(job)[1]])


@pytest.mark.slow
def test_the_forms_for_a_gpu_give_the_events_of_the_cpu(loop, monkeypatch):
    if loop == "batched":
        monkeypatch.setattr(embedded, "_run_queue", embedded.in_lockstep)
        monkeypatch.setattr(embedded, "widths_for", lambda *_: [8])
    trait = traits.discrete(states=3, switch=0.8, at_speciation=0.3)
    birth = DrivenBy("trait", {1: 2}) * ByLineage(0.4)
    model = StateDependent.of(birth=birth, death=0.3, trait=trait, until_extant=40, start="crown")
    job = replace(JointSimulator(model, Options.of()).job(7, range(20), slice(0, 20)), capacity=80)
    expected = run_fused(job, math.inf)
    outcomes, logs = jax.vmap(lambda id: run_embedded(replace(job, ids=id[None]), Log(400)))(jnp.arange(20))
    assert not outcomes.status.any()
    for column, whole in zip(logs, expected.records, strict=True):
        np.testing.assert_allclose(column[np.arange(400) < outcomes.records], whole, rtol=1e-12)


def test_a_long_row_of_parameters_is_read_in_place():
    def entry(table, row, index):
        return get(Queue(table, np.zeros((4, 6)), 6, 1, 1).params_of(row), index)

    table, rows = np.arange(3000.0).reshape(3, 1000), np.arange(6)
    mapped = jax.jit(jax.vmap(entry, (None, 0, 0)))
    assert mapped(table, rows, rows).tolist() == [0, 1, 1002, 1003, 2004, 2005]
    assert "6x1000" not in mapped.lower(table, rows, rows).as_text()
