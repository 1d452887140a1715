"""The public call of the coalescent, and its simulator."""

from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float

from zombi_jax.coalescent.chunk import CoalescentChunkFunction
from zombi_jax.coalescent.result import Coalescents
from zombi_jax.columns.scores import Cells, ScoredRate, ScoredRates
from zombi_jax.engine.host import host_memory
from zombi_jax.engine.random import Level
from zombi_jax.errors import LimitError
from zombi_jax.execution import MEMORY_SHARE
from zombi_jax.fixed_tree.pairing import Pairing
from zombi_jax.fixed_tree.simulator import BranchSimulator
from zombi_jax.genomes import Genome, Genomes
from zombi_jax.inputs.checks import rows_of
from zombi_jax.models import Coalescent, Options, public_call
from zombi_jax.run import simulate as run
from zombi_jax.run.simulator import simulator_for
from zombi_jax.species import SpeciesTree, SpeciesTrees

_MERGE_BYTES = 20
_STEPS = 8, 2, 8  # of a chunk's budget, for a gene tree, each of its tips and each node of its family's tree
_LINEAGE_BYTES, _COPY_BYTES = 100, 600  # that the work takes for each tip, and for each of those nodes
_MOST_TIPS = 2**30  # in the gene trees of a replicate, whose nodes have ids of 32 bits
_SIZED_ROWS = 2**20  # the size of a longer run is estimated from so many replicates


@public_call(Coalescent)
def simulate(trees_or_genomes: SpeciesTrees | SpeciesTree | Genomes | Genome, **keywords: Any) -> Coalescents:
    """Simulate gene trees under the multispecies coalescent, within species trees or gene families.

    Each sampled tip starts its gene lineages at its own time. Going back, they merge within their branches,
    and above the origin the root's size holds until one is left. Within the tree of a gene family, the
    lineages below a new copy are conditioned to have merged by the time at which it arose. Any number may be
    an array with one value for each replicate.

    Args:
        trees_or_genomes: One replicate or an ensemble, of species trees, sampled trees or genomes.

    Example:
        >>> from zombi_jax.species import parse_trees
        >>> simulate(parse_trees("((a:1,b:1):1,c:2);"), size=0, loci=10)[0].gene_tree(3).newick()
        '((a:1,b:1):1,c:2):0;'
    """
    return run.simulate(Coalescent, keywords, trees_or_genomes)


@simulator_for.register(Coalescent)
class CoalescentSimulator(BranchSimulator):
    """The simulator of the coalescent, on species trees or on genomes."""

    model: Coalescent
    result = Coalescents
    level = Level.COALESCENT

    def __init__(self, model: Coalescent, options: Options, source: object = None) -> None:
        super().__init__(model, options, source)
        self.rates, self.record_bytes = [model.size], 56 if model.trace else _MERGE_BYTES

    @cached_property
    def parent_run(self) -> Genomes | None:  # type: ignore[override]
        if not isinstance(self.source, Genome | Genomes):
            return None
        genomes = self.source.as_ensemble()
        genomes.require("the coalescent")
        if not len(genomes):
            raise ValueError("there are no genomes to run on")
        return genomes

    def layout(self) -> dict[str, Any]:
        names = {} if self.parent_run is None else self.parent_run.layout["families"]
        return {"families": names, "events": ["coalescence"], "channels": ["coalescence"]}

    def _sizes(self, pairing: Pairing, rows: slice) -> Float[np.ndarray, "3 replicate"]:
        """For each of some replicates, its gene trees, their tips, and the nodes of their families' trees."""
        if self.parent_run is None:
            tips = pairing.trees.n_samples[pairing.tree_rows(rows)]
            trees, copies = np.ones_like(tips), np.zeros_like(tips)
        else:
            own = pairing.rows_in(self.parent_run, rows)
            trees, copies, tips = (x[own] for x in (self.parent_run.n_families, *self.parent_run.copy_counts))
        tips = tips * rows_of(self.model.individuals, rows)
        return np.clip([trees, tips, copies], 0, None) * rows_of(self.model.loci, rows)

    def prepare(self, pairing: Pairing) -> float:
        given = pairing.trees if self.parent_run is None else self.parent_run
        sizes = self._sizes(pairing, slice(0, min(len(pairing.ids), max(_SIZED_ROWS, len(given)))))
        needed = np.dot((_LINEAGE_BYTES, _LINEAGE_BYTES, _COPY_BYTES), sizes)
        room = min(MEMORY_SHARE * host_memory(), _MOST_TIPS * _LINEAGE_BYTES)
        if needed.max() > room:
            raise LimitError(
                f"the gene trees of replicate {pairing.ids[int(needed.argmax())]} would take "
                f"{needed.max() / 1e9:,.1f} GB, but there is room for {room / 1e9:,.1f} GB in memory; "
                "ask for fewer individuals, or for fewer loci in more replicates, and stream them to disk "
                "with out=DIRECTORY"
            )
        return _MERGE_BYTES * float((sizes[1] - sizes[0]).clip(0).mean()) * len(pairing.ids)

    def costs(self, pairing: Pairing, rows: slice) -> np.ndarray:
        return np.dot(_STEPS, self._sizes(pairing, rows))

    def scored_rates(self) -> ScoredRates:
        if self.parent_run is not None:
            raise ValueError(
                "a coalescent within genomes has no scores, since the merges that a duplication bounds are "
                "drawn without Gillespie steps"
            )
        return {"size": ScoredRate(self.model.size.base, (Cells(None, power=-1.0),))}

    def chunk_function(self, rows: slice) -> CoalescentChunkFunction:
        model, count = self.model, rows.stop - rows.start
        size, *counts = (
            np.broadcast_to(rows_of(x, rows), count) for x in (model.size.base, model.individuals, model.loci)
        )
        individuals, loci = (each.astype(np.int64) for each in counts)
        return CoalescentChunkFunction(
            size, individuals, loci, self.options.on_limit == "flag", model.trace, model.scores
        )
