"""The scheduler, with tasks that simulate nothing."""

import random
import threading
import time
from contextlib import closing

import pytest

from zombi_jax import Execution
from zombi_jax.engine.chunks import Done, run_chunks
from zombi_jax.engine.plan import Plan


def chunks(work, count, workers, chunk_size=None):
    plan, execution = Plan(None, 100, 16, workers), Execution(chunk_size=chunk_size)
    return run_chunks(
        lambda rows: lambda cancelled: work(range(count)[rows], cancelled), count, plan, execution, count
    )


@pytest.mark.parametrize("seed", range(30))
def test_every_row_comes_once_and_in_order(seed):
    rng = random.Random(seed)
    count, chunk_size = rng.randint(1, 400), rng.choice([None, 1, 7])

    def work(rows, _):
        assert len(rows) <= (chunk_size or count)
        time.sleep(rng.random() / 2000)
        done = rng.choice([1, len(rows), rng.randint(1, len(rows))])
        return Done(done, rng.randint(1, 300), rows[:done])

    values = [done.value for done in chunks(work, count, rng.randint(1, 5), chunk_size)]
    assert [row for rows in values for row in rows] == list(range(count))


@pytest.mark.parametrize("workers", [1, 4])
def test_the_error_is_that_of_the_earliest_row(workers):
    def work(rows, _):
        if rows[0] >= 20:
            time.sleep(0.05 * (rows[0] == 20))
            raise ValueError(f"row {rows[0]}")
        return Done(1, 1, None)

    with pytest.raises(ValueError, match=r"row 20$"):
        list(chunks(work, 100, workers))


def test_closing_a_run_stops_its_workers():
    def work(rows, cancelled):
        while rows[0] and not cancelled():
            time.sleep(0.001)
        return Done(len(rows), 1, None)

    threads = threading.active_count()
    with closing(chunks(work, 100, 3)) as run:
        next(run)
        assert threading.active_count() > threads
    assert threading.active_count() == threads
