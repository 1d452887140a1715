"""The work on one chunk of genomes: building the engine's job, checking limits, and making the columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from zombi_jax.columns.operations import order_of, row_sort_keys, sums_by
from zombi_jax.columns.ragged import Table
from zombi_jax.columns.scores import score_columns, with_last_channel
from zombi_jax.engine.job import REPLICATE_COST, Batch, Cancelled, Job, padded_table
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.scores import ScoreTable
from zombi_jax.engine.tally import blame, commonest
from zombi_jax.errors import OR_FLAG, LimitError, Status
from zombi_jax.fixed_tree.simulator import ChunkOutput
from zombi_jax.genomes import log
from zombi_jax.genomes.coupled.context import tables_of
from zombi_jax.genomes.coupled.live import LiveProcess
from zombi_jax.genomes.coupled.process import MAX_GENOME_CELLS, CoupledParams, CoupledProcess
from zombi_jax.genomes.coupled.schedule import schedule_of
from zombi_jax.genomes.families import run_families
from zombi_jax.genomes.forest import species_index_of
from zombi_jax.genomes.live import LiveParts, of_genomes, trait_history
from zombi_jax.genomes.parameters import GenomeConfig, GenomeNumbers, Unit
from zombi_jax.genomes.points import Points, entry_segments, wgds_of
from zombi_jax.genomes.preorder import in_preorder, intervals_of
from zombi_jax.genomes.process import FamilyProcess, OriginationProcess, Params
from zombi_jax.genomes.profiles import MAX_CELLS, profiles_of
from zombi_jax.genomes.recipients import Contemporaries, PairScores, contemporaries_of
from zombi_jax.inputs.traced import in_jax, namespace
from zombi_jax.results.trace import TRACE
from zombi_jax.run.tracing import trace_table
from zombi_jax.trees.map_curves import MapThinning
from zombi_jax.trees.nodes import Nodes, sample_counts
from zombi_jax.trees.rate_map import MapInputs, RateMap, rate_map

_CELLS_PER_STEP = 8  # so many cells of the profiles take the time and the memory of one step
_SURE_FACTOR, _SURE_MARGIN = 1.1, 10_000  # a Poisson count whose mean is so far above a limit will pass it
_MANY = 1000  # from so many families or chromosomes, with at most so many events each, their number is blamed
_ENLARGING = "duplication", "transfer", "origination", "fission", "chromosome_origination"


def by_kind(events: Table, kinds: int = log.WGD + 1) -> Int[np.ndarray, "kind replicate"]:
    """The number of records of each of so many kinds in each row of a table."""
    rows = len(events.counts)
    cells = events.masked(events.spread(np.arange(rows) * kinds) + events["kind"])
    return sums_by(cells, rows * kinds).reshape(-1, kinds).T


def event_counts(
    tables: dict[str, Table], ordered: bool, complete: Bool[np.ndarray, " replicate"]
) -> dict[str, Int[np.ndarray, " replicate"]]:
    """The number of events of each kind in each replicate's log, or -1 where it is not `complete`."""

    genes, names = tables[log.GENES], log.EVENTS if ordered else log.FAMILY_EVENTS
    counts = dict(zip(names, by_kind(tables[log.MOVES] if ordered else genes), strict=False))
    if log.WGDS in tables:
        counts |= dict(zip(log.WGD_EVENTS, (tables[log.WGDS].counts, by_kind(genes)[log.WGD]), strict=True))
    return {name: genes.xp.where(complete, count, -1) for name, count in counts.items()}


def _causes(counts: dict[str, int], founders: int) -> list[str]:
    """The keywords that an error should ask the user to lower, given the number of events of each rate.

    Very many families or chromosomes make many events at ordinary rates, so their source comes first.
    """
    sources = {name: counts.get(name, 0) for name in ("origination", "chromosome_origination")}
    many = max(_MANY, sum(counts.values()) / _MANY)
    names = [name for name, count in (sources | {"initial_families": founders}).items() if count >= many]
    return list(dict.fromkeys(names + commonest(counts)))


def _idled(job: Job, rows: Bool[np.ndarray, " replicate"]) -> Job:
    """The same job, but the replicates in the mask `rows` have no genes and no events."""
    if not rows.any():
        return job
    numbers = job.params.numbers
    channels = {kind: each._replace(base=each.base * ~rows) for kind, each in numbers.channels.items()}
    numbers = numbers.without_families(rows)._replace(channels=channels)
    return replace(job, params=job.params._replace(numbers=numbers))


class GenomeJob(NamedTuple):
    """The engine's job for a chunk, and what it was made from.

    Attributes:
        job: For independent families it is the job of their originations, from which `families` makes the
            rest.
        rates: The rate map that it runs on.
        entries: As in `Families`.
        wgds: The table `log.WGDS`, in preorder, or None if the model has none.
        status: In JAX, why the points could not be placed, or 0. In NumPy that is an error.
        wgd_scores: The count and the integral of a rate of WGDs, if scores are kept.
    """

    job: Job
    rates: RateMap
    entries: Int[np.ndarray, "#replicate 1+placed"] | None
    wgds: Table | None
    status: Int[np.ndarray, " #replicate"] | int
    wgd_scores: Float[np.ndarray, "replicate 2"] | None

    def scores(self, table: ScoreTable | None) -> ScoreTable | None:
        """The scores of the first replicates, given the engine's table for their other events."""
        return table if self.wgd_scores is None else with_last_channel(table, self.wgd_scores)


@dataclass(frozen=True)
class GenomeChunkFunction:
    """Simulates the genomes of one chunk when it is called, perhaps in another process.

    Attributes:
        config, numbers: The structure of the model, and its parameters for the replicates of the chunk.
        is_coupled: Whether gene copies affect each other, so that all lineages must be followed together.
        has_factors: Whether any rate has modifiers that the rate map applies.
        has_weights: Whether the rate map gives weights to the recipients of transfers.
        points: What decides the WGDs, origins and burn-in, or None if the model has none of those.
        own_kinds: The kind of event of each own rate that has a column in the rate map, after the channels.
        max_events, on_limit, trace, scores: The keywords of those names.
        pairs: For each `Between`, the place of its driver in the rate map, and its scores.
        further: The number of columns that the rate map has after the weights of the run's rule for
            recipients. First come the weights of the other rules, and then the switches of a trait.
        live: What a joint run adds, or None.
    """

    config: GenomeConfig
    numbers: GenomeNumbers
    is_coupled: bool
    has_factors: bool
    has_weights: bool
    points: Points | None
    own_kinds: tuple[int, ...]
    max_events: int
    on_limit: str
    trace: bool
    scores: bool
    pairs: tuple[tuple[int, PairScores], ...] = ()
    further: int = 0
    live: LiveParts | None = None

    coupled_process: ClassVar = CoupledProcess
    counted: ClassVar[tuple[str, ...]] = (log.WGDS,)  # the tables that record="counts" keeps

    @property
    def family_process(self) -> FamilyProcess:
        """The process of one family, if families are independent."""
        return FamilyProcess(self.config.history, self.config.self_transfer)

    def job(
        self, map_inputs: MapInputs, plan: Plan, cancelled: Cancelled, wgd_plan: Plan | None = None
    ) -> GenomeJob:
        """The engine's job for the chunk. In JAX, `wgd_plan` records the WGDs that a rate makes."""
        rates = rate_map(map_inputs, plan, cancelled, ceilings=True)
        points, named = self.points, () if self.points is None else self.points.named
        others = {f"clade{x.clade}": rates.states[x.clade] for x in named}
        others |= {f"states{driver}": rates.states[driver] for driver, _ in self.pairs}
        others |= {} if self.live is None else self.live.segment_columns(rates)
        if self.further:
            others |= {
                "factors": rates.factors[:, : -self.further],
                "further": rates.factors[:, -self.further :],
            }
        if any(each.smooth or each.curves for each in map_inputs.modifiers):
            others["mapped"] = rates.segments.xp.arange(rates.segments.size)
        segments, channels = in_preorder(rates, **others), len(self.config.units) + len(self.own_kinds)

        def thinning(segments: Table, columns: Sequence[int]) -> MapThinning | None:
            return rates.thinning(columns, segments["mapped"]) if "mapped" in others else None

        rows, entries, wgds, wgd_scores = rates.rows, None, None, None
        status: np.ndarray | int = 0
        has_factors, last = self.has_factors, -1
        if points is not None:
            of_wgds = points.wgd_rate and thinning(segments, [1 + channels] * (log.ORIGINATION + 1))
            segments, rows, status, wgd_scores = points.placed(
                segments, rows, of_wgds, map_inputs.address, wgd_plan or plan, cancelled
            )
            wgds = wgds_of(segments).take(rows) if self.config.has_wgd else None
            entries = entry_segments(segments, sum(x.code < 0 for x in named))[rows]
            # Factors of 0 keep transfers out of a burn-in, and a family's events off the length of a point.
            has_factors |= self.numbers.burn_in is not None or not self.is_coupled
            last -= points.wgd_rate is not None
        rows = rows[:1] if len(segments.counts) == 1 else rows
        factors = segments["factors"][:, 1:last] if has_factors else None
        width, switches = len(map_inputs.modifiers), 0 if self.live is None else self.live.config.switches
        contemporaries, thinned = (
            self._contemporaries(segments, rows),
            thinning(segments, [*range(1, 1 + channels), *range(width - switches, width)]),
        )
        # A flagged tree has no branch segments, and gets no genes.
        numbers = self.numbers.without_families(segments.counts[rows] == 0)
        seed, level, ids, capacity = map_inputs.address
        settings: dict[str, Any] = {
            "max_events": self.max_events,
            "capacity": capacity,
            "keeps_scores": self.scores,
            "stop_at_failure": self.on_limit == "raise",
        }
        if not self.is_coupled:
            own = Params(intervals_of(segments, rows, factors), contemporaries, numbers, thinning=thinned)
            return GenomeJob(
                Job(OriginationProcess(), own, seed, level, ids, **settings),
                rates,
                entries,
                wgds,
                status,
                wgd_scores,
            )
        schedule = schedule_of(
            segments, rows, *self._bounded(factors), self.config.ordered, "at_split" in others
        )
        params = CoupledParams(
            schedule, contemporaries, numbers, np.array([self.max_events]), thinning=thinned
        )
        # In JAX the number of leaves is not known, and the caller sets the capacity.
        leaves, least = segments.size, 0
        if not in_jax(segments.offsets):
            leaves = int(schedule.slots.max())
            founders = numbers.founders if numbers.bases is None else numbers.bases.count
            least = min(int(((schedule.slots + 1.0) * founders).max()) * 3 // 2, MAX_GENOME_CELLS)
        slots = max(2**8, 16 ** -(-leaves.bit_length() // 4))
        process = self.coupled_process(self.config, slots, has_factors)
        if self.live is not None:
            process = LiveProcess(self.config, slots, True, self.live.config)
            params = params._replace(live=self.live.on_segments(segments))
        job = Job(
            process,
            params,
            seed,
            level,
            ids,
            least_size=least,
            **settings,
        )
        return GenomeJob(job, rates, None, wgds, status, wgd_scores)

    def _contemporaries(self, segments: Table, rows: Int[np.ndarray, " replicate"]) -> Contemporaries:
        """The tables from which the recipients of transfers are drawn."""
        weights = segments["factors"][:, -1] if self.has_weights else None
        if weights is not None and self.numbers.rules is not None:
            own = self.further - (0 if self.live is None else self.live.config.switches)
            weights = segments.xp.column_stack([weights, segments["further"][:, :own]])
        # The coupled process counts the lineages itself.
        with_epochs = not self.is_coupled and any(each.caps for each in self.numbers.channels.values())
        pairs = tuple(
            x._replace(states=padded_table(segments[f"states{driver}"])) for driver, x in self.pairs
        )
        return contemporaries_of(segments, rows, weights, self.numbers.decay, with_epochs)._replace(
            pairs=pairs
        )

    def _bounded(self, factors: np.ndarray | None) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The `factors` and the `own_factors` of an `EventSchedule`."""
        if factors is None or not self.own_kinds:
            return factors, None
        xp, bounds = namespace(factors), list(factors.T[: len(self.config.units)])
        for kind, own in zip(self.own_kinds, factors.T[len(bounds) :], strict=True):
            bounds[kind] = xp.maximum(bounds[kind], own)
        return xp.stack(bounds, axis=1), factors

    @np.errstate(over="ignore", invalid="ignore")
    def _fewest_events(self, rates: RateMap) -> Float[np.ndarray, "replicate channel"]:
        """A lower bound on the expected number of events of each channel, whatever becomes of the genomes.

        Every lineage has at least one chromosome, so a rate per lineage or chromosome never falls below its
        base. Its events are then at least a Poisson number. For other rates the bound is 0.
        """
        expected = np.zeros((len(rates.rows), len(self.config.units)))
        for index, (kind, unit) in enumerate(self.config.units):
            channel = self.numbers.channels[kind]
            may_fall = channel.caps or self.config.is_global[index] or kind in self.numbers.by_family
            may_fall = may_fall or self.live is not None
            if unit in (Unit.LINEAGE, Unit.CHROMOSOME) and not may_fall and channel.base.any():
                exposure = rates.lengths * rates.factors[:, 1 + index]
                totals = np.bincount(rates.segments.rows, exposure, len(rates.segments.counts))
                expected[:, index] = channel.base * totals[rates.rows]
        return expected

    def __call__(self, map_inputs: MapInputs, plan: Plan, cancelled: Cancelled) -> ChunkOutput:
        job, rates, entries, wgds, *_ = made = self.job(map_inputs, plan, cancelled)
        # Replicates that are sure to pass `max_events` are not simulated, unless their trace is wanted.
        expected = self._fewest_events(rates)
        hopeless = (expected.sum(axis=1) > _SURE_FACTOR * self.max_events + _SURE_MARGIN) & (not self.trace)
        if self.on_limit == "raise" and hopeless[0]:
            raise self._refusal(job.ids[0], expected[0])
        job = _idled(job, hopeless)
        if self.is_coupled:
            batch, families_run = plan.loop(job, plan.budget, cancelled), None
        else:
            families_run = run_families(job, self.family_process, entries, plan, cancelled)
            batch = families_run.batch()
        status, trees = (
            batch.outcomes.status.astype(np.int8),
            map_inputs.tree_rows[: len(batch.outcomes.status)],
        )
        status[hopeless[: len(status)]] = Status.EVENT_LIMIT
        if self.on_limit == "raise" and status.any():
            row = int(np.flatnonzero(status)[0])
            raise (
                self._refusal(job.ids[row], expected[row]) if hopeless[row] else self._error(job, batch, row)
            )
        complete = (status == 0) & (map_inputs.trees.columns["status"][trees] == 0)
        families = np.where(complete, batch.outcomes.summary[0], 0).astype(np.int64)
        records = Table.of(batch.outcomes.records, batch.records)
        records = records.emptied(~complete) if hopeless.any() else records
        of_trait: tuple[dict[str, np.ndarray], dict[str, Table]] = {}, {}
        if self.live is not None and self.live.config.switches:
            index = species_index_of(rates.nodes, trees)
            of_trait = trait_history(records, batch.outcomes.summary[3], index, complete)
            records = of_genomes(records)
        tables = self._tables(records, families, rates.nodes, trees)
        if wgds is not None:
            wgds = wgds.take(slice(0, len(status))).emptied(~complete)
            in_time = order_of(row_sort_keys(wgds.rows, wgds["time"]))
            tables[log.WGDS] = Table(wgds.offsets, {name: x[in_time] for name, x in wgds.columns.items()})
        columns = {"status": status, "families": np.where(complete, families, -1)}
        columns |= self._event_counts(tables, complete) | of_trait[0]
        columns |= score_columns(made.scores(batch.outcomes.scores), status)
        if self.numbers.burn_in is not None:
            columns["burn_in"] = np.resize(self.numbers.burn_in, len(status))
        rows, cost = len(status), batch.cost + REPLICATE_COST * int(families.sum()) * (not self.is_coupled)
        if not self.config.history:
            cells = families * sample_counts(map_inputs.trees)[trees]
            if cells.max() > MAX_CELLS:
                raise LimitError(
                    f"the profiles of replicate {job.ids[cells.argmax()]} would have {cells.max():,} cells, "
                    f"and the limit is {MAX_CELLS:,}; use record='history', which stores only the events"
                )
            # Only as many replicates are kept as the budget has room for. The others go to a later chunk.
            rows = max(1, int(np.searchsorted(np.cumsum(cells), _CELLS_PER_STEP * plan.budget)))
            genes, species_index = (
                tables[log.GENES].take(slice(0, rows)),
                species_index_of(rates.nodes, trees[:rows]),
            )
            tables = {name: x.take(slice(0, rows)) for name, x in tables.items() if name in self.counted}
            tables[log.PROFILES] = profiles_of(genes, families[:rows], species_index)
            cost = max(cost * rows // len(status), int(cells[:rows].sum()) // _CELLS_PER_STEP)
        tables |= {name: table.take(slice(0, rows)) for name, table in of_trait[1].items()}
        if self.trace:
            tables[TRACE] = (
                trace_table(job, batch.outcomes.steps[:rows], plan, cancelled)
                if families_run is None
                else families_run.trace(rows, plan, cancelled)
            )
        return ChunkOutput({name: column[:rows] for name, column in columns.items()}, tables, cost)

    def _tables(
        self, records: Table, families: np.ndarray, nodes: Nodes, trees: np.ndarray
    ) -> dict[str, Table]:
        """The tables of the log, for replicates with so many `families` on these `trees` of a node table."""
        return tables_of(records, self.config) if self.is_coupled else {log.GENES: records}

    def _event_counts(self, tables: dict[str, Table], complete: np.ndarray) -> dict[str, np.ndarray]:
        return event_counts(tables, self.config.ordered, complete)

    def _refusal(self, replicate: int, expected: Float[np.ndarray, " channel"]) -> LimitError:
        """The error for a replicate that is expected to have far too many events."""
        name = log.NAMES[self.config.units[expected.argmax()][0]]
        return LimitError(
            f"replicate {replicate} would pass the limit of max_events={self.max_events:,} steps, since "
            f"{name} would make about {expected.max():.1e} events or more. Lower {name}, raise max_events, "
            f"{OR_FLAG}"
        )

    def _error(self, job: Job, batch: Batch, row: int) -> LimitError:
        """The error for a replicate that passed a limit. It names the rates that took it there."""
        status, (families, last_family, fired) = batch.outcomes.status[row], batch.outcomes.summary[:3]
        channels = {log.NAMES[kind]: self.numbers.channels[kind] for kind, _ in self.config.units}
        if status == Status.RATE_OVERFLOW:
            highest = max(channels, key=lambda name: channels[name].base.take(row, mode="clip"))
            return LimitError(
                f"the total rate of replicate {job.ids[row]} overflowed; lower {highest}, which is the "
                "highest rate, or its modifiers"
            )
        passed, remedy, events = f"max_events={self.max_events:,} steps", "raise max_events", "events"
        counts = {name: int(count[row]) for name, count in zip([*channels, "switch"], fired, strict=False)}
        founders = int(families[row]) - counts["origination"]
        if status == Status.SIZE_LIMIT:
            passed = f"{MAX_GENOME_CELLS:,} for the genes of a genome times the leaves of the tree"
            remedy, events = "use fewer founders or a smaller tree", "events that enlarge a genome"
            counts = {name: count for name, count in counts.items() if name in _ENLARGING}
        if self.config.has_wgd:
            remedy = f"lower wgd or its retention, {remedy}"
        if self.numbers.burn_in is not None:
            remedy = f"shorten burn_in, {remedy}"
        if self.config.has_wgd and 10 * sum(counts.values()) <= founders:
            cause = "It had few other events, so WGDs have made its genomes too large. Lower initial_families"
        elif 10 * sum(counts.values()) <= founders:
            cause = "It had few events, so its founding genome is too large. Lower initial_families"
            cause += ", root_copies or chromosomes" if self.config.ordered else " or root_copies"
        else:
            names = _causes(counts, founders)
            cause = f"{blame(counts, events)} Lower {' and '.join(names)}"
            if names[0] in ("duplication", "transfer"):
                cause = f"It stopped in family {last_family[row]}. {cause}"
                cause += ", give max_family_size" * (self.numbers.max_family_size is None)
        return LimitError(
            f"replicate {job.ids[row]} passed the limit of {passed}. {cause}, {remedy}, {OR_FLAG}"
        )
