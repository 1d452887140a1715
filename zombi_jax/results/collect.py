"""Runs the chunks of a level, and gathers their parts in memory or on disk."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

import zombi_jax
from zombi_jax.engine.chunks import Done, Task, run_chunks
from zombi_jax.engine.host import host_memory
from zombi_jax.engine.job import Cancelled
from zombi_jax.execution import checked_execution
from zombi_jax.inputs import Ids
from zombi_jax.progress import Progress
from zombi_jax.results.digests import agree, plain
from zombi_jax.results.ensemble import Ensemble, Origin
from zombi_jax.results.part import Source
from zombi_jax.results.recipe import recipe_of
from zombi_jax.results.room import MEMORY_SHARE, Room, Work

_PROBED_ROWS, _SAMPLED_ROWS = 256, 2


def origin_of(level: str, seed: int, model: dict[str, str], layout: dict[str, Any]) -> Origin:
    """The origin of a result that is made now."""
    versions = {"zombi_jax": zombi_jax.__version__, "jax": jax.__version__, "numpy": np.__version__}
    return Origin(level, seed, model, versions, layout)


def _keyed(task: Task, cancelled: Cancelled) -> Done:
    done = task(cancelled)
    return done._replace(value={"": done.value})


@np.errstate(over="ignore")
def _rounded(columns: Mapping[str, np.ndarray]) -> Any:
    """So that machines whose last digits differ agree."""
    return plain({name: x.astype(np.float32) if x.dtype.kind == "f" else x for name, x in columns.items()})


def collect(
    task_for: Callable[[int, slice], Task],
    ids: Ids,
    origin: Origin,
    work: Work,
    keywords: Mapping[str, Any],
    *,
    varies: bool = False,
    inputs: Callable[[], dict[str, Ensemble[Any]]] = dict,
    input_digests: Callable[[int], Any] = lambda count: None,
) -> tuple[list[Source], Origin]:
    """Run the tasks for a seed and some rows, whose values are parts. A stored run may bring its own seed.

    Args:
        keywords: Those of the public call.
        varies: Whether some of them have a row for each replicate.
        inputs: Gives the ensembles to store with the result.
        input_digests: Tells what the first so many replicates run on.
    """
    execution = checked_execution(keywords["execution"])
    if keywords["out"] is None:
        if execution.shard is not None:
            raise ValueError("a shard is a share of a stored run, so it needs out=DIRECTORY")
        advice = "in memory; stream them to disk with out=DIRECTORY"
        room = Room(MEMORY_SHARE * host_memory(), advice, len(ids), work.alike, work.least_bytes)
        chunks = run_chunks(partial(task_for, origin.seed), len(ids), work.plan, execution, work.most_rows)
        parts = []
        with closing(Progress(len(ids), execution.progress)) as progress, closing(chunks):
            for done in chunks:
                work.watch(done.value.form)
                parts.append(done.value)
                room.add(done.rows, done.value.nbytes)
                progress.advance(done.rows)
        return parts, origin

    from zombi_jax.io.store import within
    from zombi_jax.io.streaming import Outlet, stream
    from zombi_jax.io.writer import RunWriter

    def probe(seed: int, part: Any) -> bool:
        rows = min(part.rows, work.plan.first_rows, work.most_rows, _PROBED_ROWS)
        again = task_for(seed, slice(part.first, part.first + rows))(None).value
        stored = part.take(slice(0, len(again)))
        if is_same := again.form == stored.form and agree(again, stored):
            work.watch(stored.form)
        return is_same

    rows, recipe = (
        execution.share(len(ids), keywords["seed"]),
        recipe_of(keywords, ids, varies, input_digests),
    )
    if execution.shard is not None:
        firsts = (
            task_for(origin.seed, slice(x, x + 1))(None).value for x in range(min(len(ids), _SAMPLED_ROWS))
        )
        recipe = replace(recipe, sample=[_rounded(part.columns) for part in firsts])
    out, overwrite = keywords["out"], keywords["overwrite"]
    with RunWriter(out, overwrite, origin, ids, inputs(), recipe, probe, rows) as writer:
        origin = writer.manifest.origin
        stored = stream(
            lambda rows: partial(_keyed, task_for(origin.seed, rows)), [Outlet("", writer)], work, execution
        )
    return within(stored, rows), origin
