"""The entry point of every simulation: it runs a model, and gathers the result in memory or on disk."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from zombi_jax.columns.part import PartSource
from zombi_jax.columns.pooled import comparable
from zombi_jax.columns.scores import SCORES, layout_of
from zombi_jax.engine.chunks import Done, Task, run_chunks
from zombi_jax.engine.host import host_memory
from zombi_jax.engine.job import Cancelled
from zombi_jax.execution import MEMORY_SHARE, Execution
from zombi_jax.inputs.checks import replicate_ids, resolve_seed, rows_standing_for
from zombi_jax.models import Model, Options
from zombi_jax.results.digests import agree
from zombi_jax.results.progress import Progress
from zombi_jax.run.fingerprint import Fingerprinter, digests_of
from zombi_jax.run.simulator import Prepared, Simulator, simulator_for
from zombi_jax.run.sizes import SizeGuard
from zombi_jax.store.origin import Origin, origin_of
from zombi_jax.store.recipe import Recipe, first_ids

if TYPE_CHECKING:
    from zombi_jax.io.parquet import StoredPart

_Model = TypeVar("_Model", bound=Model)
_PROBED_ROWS = 256  # the most stored replicates that are simulated again, as a check, before a run goes on
_SAMPLED_ROWS = 2  # the replicates that all shards of a run simulate, to show that they belong together


@contextmanager
def naming_replicates(options: Options) -> Iterator[None]:
    """Make errors from the block name a bad value of an array by its replicate's id, and not by its row."""
    ids = None if options.replicates is None else replicate_ids(options.replicates, {})
    with nullcontext() if ids is None else rows_standing_for(ids, len(ids)):
        yield


def checked_call(model: type[_Model], keywords: Mapping[str, object]) -> tuple[_Model, Options]:
    """Sort the keywords of a public call into a model and options, and check them."""
    options = Options.of(**{name: keywords.get(name) for name in Options.parameters()})
    with naming_replicates(options):
        checked = model.of(**{name: x for name, x in keywords.items() if name not in Options.parameters()})
    return checked, options


def simulate(model: type[Model], keywords: Mapping[str, object], source: object = None) -> Any:
    """Do the work of a public call: check its keywords, and `run`."""
    return run(*checked_call(model, keywords), source)


def run(model: Model, options: Options, source: object = None) -> Any:
    """Simulate a checked model, and give its result, which is of the class that its simulator names.

    Args:
        source: The trees or the genomes that the model runs on, if it needs any.
    """
    with naming_replicates(options):
        simulator = simulator_for(model, options, source)
        prepared = simulator.prepared()
    layout = prepared.layout
    if model.given.get(SCORES):
        layout = layout | {SCORES: layout_of(simulator.scored_rates())}
    origin = origin_of(simulator.result.level, resolve_seed(options.seed), simulator.text(), layout)
    origin = origin._replace(device=prepared.work.plan.device)
    if options.out is None:
        parts = _in_memory(prepared, origin.seed, simulator.execution)
    else:
        parts, origin = _on_disk(simulator, prepared, origin)
    return simulator.result(parts, origin, **prepared.inputs.of_result())


def _in_memory(prepared: Prepared, seed: int, execution: Execution) -> list[PartSource]:
    """Simulate all replicates, and give the parts of the result in order."""
    if execution.shard is not None:
        raise ValueError("a shard is a share of a stored run, so it needs out=DIRECTORY")
    work, count, parts = prepared.work, len(prepared.ids), list[Any]()
    advice = "in memory; stream them to disk with out=DIRECTORY"
    kept = 0 if work.is_pooled else count
    guard = SizeGuard(MEMORY_SHARE * host_memory(), advice, kept, work.alike, work.least_bytes)
    chunks = run_chunks(partial(prepared.task_for, seed), count, work.plan, execution, work.most_rows)
    with closing(Progress(count, execution.progress)) as progress, closing(chunks):
        for done in chunks:
            work.watch(done.value.column_types)
            if work.is_pooled:
                parts = [parts[0] + done.value if parts else done.value]
            else:
                parts.append(done.value)
                guard.add(done.rows, done.value.nbytes)
            progress.advance(done.rows)
    return parts


def _keyed(task: Task, cancelled: Cancelled) -> Done:
    """Run a task, and put its part into a dict, since `stream` takes tasks that may serve several writers."""
    done = task(cancelled)
    return done._replace(value={"": done.value})


@np.errstate(over="ignore")
def _sample_digest(prepared: Prepared, seed: int) -> str:
    """A digest of a run's first replicates, by which shards on different machines know each other.

    Floats are rounded, so that machines whose last digits differ still agree.
    """
    rows = range(min(len(prepared.ids), _SAMPLED_ROWS))
    firsts = [comparable(prepared.task_for(seed, slice(row, row + 1))(None).value).columns for row in rows]
    return Fingerprinter().digest(
        [x.astype(np.float32) if x.dtype.kind == "f" else x for y in firsts for x in y.values()]
    )


def _on_disk(simulator: Simulator, prepared: Prepared, origin: Origin) -> tuple[list[PartSource], Origin]:
    """Simulate and store the replicates that the folder `out` lacks.

    Returns:
        The stored parts, and the origin of the result. If the call has no seed and goes on with a stored run,
            that origin has the stored run's seed.
    """
    # Arrow takes a third of a second to import, which a run in memory should not pay.
    from zombi_jax.run.sources import stored_sources
    from zombi_jax.run.streaming import KeyedWriter, stream
    from zombi_jax.store.pooled import stored_first
    from zombi_jax.store.reader import within
    from zombi_jax.store.writer import RunWriter

    options, execution = simulator.options, simulator.execution
    ids, work, inputs = prepared.ids, prepared.work, prepared.inputs
    assert options.out is not None

    def ingredients(count: int) -> dict[str, str]:
        """The digests of all that decides the first `count` replicates, by name."""
        own = digests_of({"replicate ids": first_ids(ids, count)})
        return simulator.digests(count) | own | inputs.digests(min(count, len(ids)))

    def repeats(seed: int, part: "StoredPart") -> bool:
        """Whether simulating the first rows of a stored part again gives what is stored."""
        rows = min(part.rows, work.plan.first_rows, work.most_rows, _PROBED_ROWS)
        rows = 1 if work.is_pooled else rows
        again = comparable(prepared.task_for(seed, slice(part.first, part.first + rows))(None).value)
        stored = stored_first(part) if work.is_pooled else part.take(slice(0, len(again)))
        if is_same := again.column_types == stored.column_types and agree(again, stored):
            work.watch(stored.column_types)
        return is_same

    rows, seed = execution.share(len(ids), options.seed), None if options.seed is None else origin.seed
    made_from = {"levels": stored_sources(inputs.rows_in_use(), options.out), **options.notes}
    recipe = Recipe(
        seed, {"on_limit": options.on_limit} | simulator.model.limits, ingredients, made_from=made_from
    )
    if execution.shard is not None:
        recipe = replace(recipe, sample=_sample_digest(prepared, origin.seed))
    needed = inputs.of_result(stored=True)
    with RunWriter(options.out, options.overwrite, origin, ids, needed, recipe, repeats, rows) as writer:
        origin = writer.manifest.origin._replace(folder=writer.manifest.folder)
        writers = [KeyedWriter("", writer, work.is_pooled)]
        stored = stream(
            lambda own: partial(_keyed, prepared.task_for(origin.seed, own)), writers, work, execution
        )
    if work.is_pooled:  # such a part cannot be cut
        return [x for x in stored if x.first < rows.stop and rows.start < x.first + x.rows], origin
    return within(stored, rows), origin
