"""A job inside the caller's program has the events of the same job on the host, in either loop."""

import math
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from zombi_jax.engine.embedded import run_embedded
from zombi_jax.engine.fused import run_fused
from zombi_jax.engine.recorders import Log
from zombi_jax.engine.xla import numerics
from zombi_jax.errors import Status
from zombi_jax.models import BirthDeath, Options
from zombi_jax.species.simulate import TreeSimulator


@pytest.fixture(autouse=True)
def in_64_bits():
    with numerics():
        yield


def trees(count, birth=1.0):
    model = BirthDeath.of(birth=birth, death=0.5, total_time=2.5, min_extant=1)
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
