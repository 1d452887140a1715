"""The work on a chunk of sampled trees: the counts forwards, the genealogy backwards, and the part."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from zombi_jax.columns.part import PARAMETER, Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.columns.scores import score_columns
from zombi_jax.engine.aliases import Records
from zombi_jax.engine.chunks import Done
from zombi_jax.engine.job import Batch, Cancelled, Job, id_array, padded_table
from zombi_jax.engine.lane import Outcome
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import Level
from zombi_jax.engine.tally import blame
from zombi_jax.errors import OR_FLAG, ConditionError, LimitError, Status
from zombi_jax.inputs.checks import value_at
from zombi_jax.inputs.traced import assigned, namespace
from zombi_jax.lineages.genealogy import GenealogyParams, GenealogyProcess, rules_by_code, tree_log
from zombi_jax.lineages.process import CountProcess
from zombi_jax.rates.smooth import mostly_rejected
from zombi_jax.rates.switching import STATE
from zombi_jax.run.tracing import with_trace
from zombi_jax.species.pool import pool_sizes
from zombi_jax.trees.drivers import VALUES
from zombi_jax.trees.nodes import ANCESTOR, EXTANT

_LEAST_CODES = 2**22  # that a log is padded to, so that small and large chunks share a program


def genealogy_job(job: Job, batch: Batch) -> Job:
    """The job that draws the genealogies of the runs in a batch of a `CountProcess`."""
    process, outcomes = cast(CountProcess, job.process), batch.outcomes
    xp, final, types = namespace(outcomes.status), outcomes.summary.final, len(process.types)
    aside = None if job.params.pulses is None else types
    sizes = xp.pad(final[:, process.types].astype(np.int32), [(0, 0), (0, int(aside is not None))])
    params = GenealogyParams(
        codes=padded_table(batch.records.code, _LEAST_CODES),
        last=offsets_of(outcomes.records)[1:].astype(np.int32) - 1,
        sizes=pool_sizes(sizes),
        samples=xp.where(outcomes.status == 0, final[:, process.sample], -1).astype(np.int32),
    )
    backwards = GenealogyProcess(rules_by_code(process.rules, aside), sizes.shape[1])
    return Job(
        backwards, params, job.seed, Level.GENEALOGY, job.ids[: len(sizes)], 2**62, capacity=job.capacity
    )


def part_of(
    job: Job, batch: Batch, state_of: tuple[int, ...], run: Callable[[Job], tuple[Outcome, Records]]
) -> Part:
    """The sampled trees of the runs in a batch. JAX may trace it.

    Args:
        state_of: For each type, the index of the state that it shows.
        run: Runs the whole job of their genealogies.
    """
    process, outcomes, backwards = cast(CountProcess, job.process), batch.outcomes, genealogy_job(job, batch)
    drawn, nodes = run(backwards)
    xp, (first, final, counts) = namespace(outcomes.status), outcomes.summary
    log = tree_log(Table.of(drawn.records, nodes._asdict()), batch.records.time, outcomes.time)
    # Each stage of a pulse has the type of its parent. Only a run without samples ends in no reaction.
    parents = xp.asarray([-1, *(rule.parent for rule in process.rules * 3)], STATE)
    types, samples = parents[batch.records.code[log.columns.pop("step")]], backwards.params.samples
    types = xp.where(log.spread(samples) == 0, log.spread(first), types)
    types = assigned(xp.zeros_like(types), log.masked(log.spread(log.offsets[:-1]) + log["lineage"]), types)
    status = xp.where(outcomes.status, outcomes.status, drawn.status).astype(np.int8)

    def count(fate: int) -> np.ndarray:
        return Table(log.offsets, {}, log.size).only(log["fate"] == fate).counts

    results = {
        "n_extant": count(EXTANT),
        "speciation": xp.maximum(samples - 1, 0),
        "extinction": xp.zeros_like(samples),
        "n_samples": samples,
        "n_sampled_ancestors": count(ANCESTOR),
        "counts": xp.stack(counts, axis=1) if isinstance(counts, tuple) else counts,
        "final": final,
    }
    ids = id_array(backwards.ids)
    columns = {"replicate": ids, "status": status, "attempts": outcomes.attempts.astype(np.int64)}
    columns |= {name: xp.where(status == 0, x.T, -1).T.astype(np.int64) for name, x in results.items()}
    states = xp.asarray(state_of, STATE)
    columns |= {"age": xp.where(status == 0, outcomes.time, np.nan), "tree": ids}
    columns |= score_columns(outcomes.scores, status)
    columns["start"] = xp.where(status == 0, states[first], STATE(-1))
    return Part(columns, {"log": log, VALUES: Table(log.offsets, {"value": states[types], "type": types})})


@dataclass(frozen=True)
class Chunk:
    """The task that makes one chunk of sampled trees. Its worker may be in another process.

    Attributes:
        job: The runs of the network.
        state_of: For each type, the index of the state that it shows.
        reactions: The equation of each channel.
        parameters: The numbers that differ between replicates, to be kept with the result.
        conditions: The numbers that an attempt must reach, by keyword.
        trace: Whether the part also gets a trace.
    """

    job: Job
    plan: Plan
    state_of: tuple[int, ...]
    reactions: tuple[str, ...]
    parameters: Mapping[str, np.ndarray]
    conditions: Mapping[str, np.ndarray]
    trace: bool

    def __call__(self, cancelled: Cancelled) -> Done:
        batch = self.plan.loop(replace(self.job, capacity=None), self.plan.budget, cancelled)
        if self.job.stop_at_failure and (stopped := np.flatnonzero(batch.outcomes.status)).size:
            raise self._error(batch.outcomes, int(stopped[0]))
        part = part_of(self.job, batch, self.state_of, lambda job: self.plan.run_whole(job, cancelled))
        part.columns.update({PARAMETER + name: x[: len(part)] for name, x in self.parameters.items()})
        if self.trace:
            part = with_trace(part, self.job, batch, self.plan, cancelled)
        return Done(len(part), batch.cost, part)

    def _error(self, outcomes: Outcome, row: int) -> LimitError:
        """The error for a replicate that a limit has stopped."""
        job, (_, final, counts) = self.job, outcomes.summary
        status, attempts = outcomes.status[row], outcomes.attempts[row]
        condition = " and ".join(f"{name}={value_at(x, row)}" for name, x in self.conditions.items())
        counts = [each[row] for each in counts] if isinstance(counts, tuple) else counts[row]
        events = {repr(name): int(count) for name, count in zip(self.reactions, counts, strict=True)}
        samples = final[row, cast(CountProcess, job.process).sample]
        if status == Status.RATE_OVERFLOW:
            by_epoch = np.asarray(job[row : row + 1].params.jumps.numbers[0])
            rates = by_epoch.reshape(-1, len(events)).max(axis=0)
            return LimitError(
                f"the total rate of replicate {job.ids[row]} overflowed; lower the rate of "
                f"{self.reactions[rates.argmax()]!r}, {OR_FLAG}"
            )
        if job.params.jumps.smooth and (error := mostly_rejected(job, outcomes, row, sum(events.values()))):
            return error
        if status == Status.EVENT_LIMIT and (attempts == 1 or 2 * sum(events.values()) > job.max_events):
            goal = f" It was to meet {condition}, and its samples numbered {samples:,}." * bool(condition)
            return LimitError(
                f"replicate {job.ids[row]} passed the limit of max_events={job.max_events:,} events at time "
                f"{outcomes.time[row]:.6g}.{goal} {blame(events)} Lower those rates or stop sooner, raise "
                f"the limit, {OR_FLAG}"
            )
        limit = "max_attempts" if status == Status.ATTEMPT_LIMIT else "max_events"
        return ConditionError(
            f"replicate {job.ids[row]} did not meet {condition} in {attempts:,} attempts, and stopped at "
            f"the limit of {limit}={getattr(job, limit):,}. The model may make that impossible or very rare, "
            f"as too few hosts or too little sampling do; change it, raise the limit, {OR_FLAG}"
        )
