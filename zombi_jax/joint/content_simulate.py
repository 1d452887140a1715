"""The simulator of a tree that grows with its gene content, and the work on a chunk of such runs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import PyTree

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table
from zombi_jax.columns.scores import Cells, ScoredRate, ScoredRates
from zombi_jax.engine.job import Batch, Cancelled
from zombi_jax.engine.process import Process
from zombi_jax.engine.random import Level
from zombi_jax.errors import OR_FLAG, LimitError, Status
from zombi_jax.genomes import log
from zombi_jax.genomes.chunk import event_counts
from zombi_jax.genomes.coupled.context import FATE, WORDS, gene_table
from zombi_jax.genomes.coupled.process import MAX_GENOME_CELLS, CoupledParams
from zombi_jax.genomes.forest import species_index_of
from zombi_jax.genomes.live import of_genomes, trait_history
from zombi_jax.genomes.simulate import GenomeSimulator
from zombi_jax.inputs.checks import Ids
from zombi_jax.joint.content import ContentProcess, WeighedTree
from zombi_jax.joint.result import JointRuns
from zombi_jax.models import GeneDependent, Options
from zombi_jax.run.simulator import simulator_for
from zombi_jax.species.chunk import Chunk
from zombi_jax.species.pool import Record
from zombi_jax.species.simulate import TreeSimulator, forward_process
from zombi_jax.trees.nodes import nodes_of


class ContentChunk(Chunk):
    """The task for a chunk of these runs. Its part holds the trees, the genomes and any trait."""

    log_copies = 3

    def _events_by_rate(self, batch: Batch, row: int) -> dict[str, int]:
        fired = zip((*log.FAMILY_EVENTS, "switch"), batch.outcomes.summary.fired, strict=False)
        return {name: int(counts[row]) for name, counts in fired} | super()._events_by_rate(batch, row)

    def _error(self, part: Part, batch: Batch, row: int, cancelled: Cancelled) -> LimitError:
        lineages = batch.outcomes.summary.survivors[row]
        if part.columns["status"][row] != Status.SIZE_LIMIT or lineages > self.limits.max_lineages:
            return super()._error(part, batch, row, cancelled)
        return LimitError(
            f"replicate {part.columns['replicate'][row]} passed the limit of {MAX_GENOME_CELLS:,} for the "
            f"genes of a genome times the lineages, of which it had {lineages:,}. Lower birth, duplication, "
            f"transfer or initial_families, stop sooner, {OR_FLAG}"
        )

    @classmethod
    def without_trait(
        cls, batch: Batch, ids: Ids, parameters: Mapping[str, np.ndarray] | None = None
    ) -> Part:
        """The trees and the genomes of the replicates that a batch has finished. JAX may trace it."""
        outcomes, records = batch.outcomes, Table.of(batch.outcomes.records, batch.records)
        fates, complete = records.only(records["tables"] == FATE), outcomes.status == 0
        own = Record(fates["time"], fates["words"][:, WORDS.index("lineage")], fates["kind"])
        trees = super().part_of(Batch(outcomes._replace(records=fates.counts), own, 0), ids, parameters)
        tables = {log.GENES: gene_table(of_genomes(records))}
        families = records.xp.where(complete, outcomes.summary.families, -1).astype(np.int64)
        columns = {"tree": trees.columns["replicate"], "families": families}
        return Part(trees.columns | columns | event_counts(tables, False, complete), trees.tables | tables)

    @classmethod
    def part_of(cls, batch: Batch, ids: Ids, parameters: Mapping[str, np.ndarray] | None = None) -> Part:
        part, outcomes = cls.without_trait(batch, ids, parameters), batch.outcomes
        if len(outcomes.summary.fired) == len(log.FAMILY_EVENTS):  # a trait would have one more channel
            return part
        records = Table.of(outcomes.records, batch.records)
        index = species_index_of(nodes_of(part), np.arange(len(part)))
        columns, tables = trait_history(records, outcomes.summary.start, index, outcomes.status == 0)
        return Part(part.columns | columns, part.tables | tables)


@simulator_for.register(GeneDependent)
class ContentSimulator(TreeSimulator):
    """The simulator of species trees that grow together with gene families."""

    model: GeneDependent
    result = JointRuns
    level = Level.JOINT
    chunk = ContentChunk

    def __init__(self, model: GeneDependent, options: Options, source: object = None) -> None:
        super().__init__(model, options, source)
        self._genomes = GenomeSimulator(model.content, options)

    def identity(self) -> Mapping[str, object]:
        return self.model.given | {"genome": self.model.genome.given}

    def process(self, rows: slice, max_lineages: int, ages: np.ndarray | None) -> tuple[Process, PyTree, int]:
        model, genomes, of_tree = self.model, self._genomes, [self.model.birth, self.model.death]
        switches = [] if model.trait is None else model.trait.table.rates
        plain, tree, lineages = forward_process(
            model, rows, max_lineages, [*of_tree, *genomes.linked, *switches]
        )
        live, numbers = genomes.live_parts(rows, of_tree), genomes.params(rows)
        process = ContentProcess(
            genomes.config, 0, True, live.config, WeighedTree(plain.pool, plain.is_global)
        )
        limit = np.array([self.limits.max_events])
        tables: Any = None  # a tree that grows has no schedule and no contemporaries
        params = CoupledParams(tables, tables, numbers, limit, live=live.params._replace(tree=tree))
        founders = int(numbers.founders.min()) if isinstance(numbers.founders, np.ndarray) else 0
        return process, params, min(max(lineages, 1) * founders, MAX_GENOME_CELLS)

    def scored_rates(self, states: int = 1) -> ScoredRates:
        model, first = self.model, len(self._genomes.layout()["channels"])
        of_tree = {"birth": (model.birth.base, first), "death": (model.death.base, first + 1)}
        of_tree |= {"fossils": (model.fossils, -1)} if "fossils" in model.given else {}
        scored = {name: ScoredRate(base, (Cells((channel,)),)) for name, (base, channel) in of_tree.items()}
        return scored | self._genomes.scored_rates()

    def layout(self) -> dict[str, Any]:
        genomes = self._genomes.layout()
        shared = {"depth": 0, "streams": []}
        own = {"genomes": genomes | shared | {"model": self.model.genome.text()}}
        return (
            genomes.get("trait", {}) | own | shared | {"channels": [*genomes["channels"], "birth", "death"]}
        )

    @property
    def table_cells(self) -> int:
        return super().table_cells + self._genomes.row_bytes // 8
