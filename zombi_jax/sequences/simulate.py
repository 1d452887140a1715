"""The public call of the sequence level, and the simulator that turns its model into arrays."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from zombi_jax.coalescent import Coalescents, Loci
from zombi_jax.engine.host import host_memory
from zombi_jax.engine.random import Level
from zombi_jax.errors import LimitError
from zombi_jax.execution import MAX_CAPACITY, MEMORY_SHARE
from zombi_jax.fixed_tree.pairing import Pairing
from zombi_jax.fixed_tree.simulator import BranchSimulator
from zombi_jax.genomes import Genome, Genomes
from zombi_jax.inputs import checks
from zombi_jax.inputs.checks import first_failure, rows_of, show
from zombi_jax.inputs.traced import refuse_traced
from zombi_jax.models import Options, Substitutions, public_call
from zombi_jax.rates.exponential import TERMS
from zombi_jax.rates.factors import family_spreads
from zombi_jax.run.simulate import simulate
from zombi_jax.run.simulator import simulator_for
from zombi_jax.sequences.charsets import MAX_SITES
from zombi_jax.sequences.chunk import SequenceChunkFunction
from zombi_jax.sequences.partitions import checked_partitions, column_order
from zombi_jax.sequences.phylograms import Clock
from zombi_jax.sequences.regimes import Regimes, clades_of
from zombi_jax.sequences.result import Sequences
from zombi_jax.species import SpeciesTree, SpeciesTrees

_OF_PARTITIONS = "model", "length", "partitions", "profiles"  # the keywords that are checked together
_STEP_BYTES = 64  # so many bytes of the result count as one step of a chunk's budget
_NODE_STEPS = 4  # and each node of a tree counts as so many steps
_SIZED_ROWS = 2**20  # the size of a longer run is estimated from so many replicates


def _genomes_of(source: object) -> Genomes | Coalescents | None:
    """The genomes or coalescents that sequences are to run on, or None if `source` is species trees."""
    if isinstance(source, SpeciesTree | SpeciesTrees):
        return None
    if not isinstance(source, Genome | Genomes | Loci | Coalescents):
        hint = '; read it with species.read_trees or parse_trees, a phylogram with ragged="keep"'
        hint = hint * isinstance(source, str) + "; give its .trees" * hasattr(source, "trees")
        raise TypeError(
            f"sequences run on genomes, coalescents or species trees, not on a {type(source).__name__}{hint}"
        )
    genomes = source.as_ensemble()
    if isinstance(genomes, Genomes):
        genomes.require("sequences")
    if not len(genomes):
        raise ValueError("there are no gene trees to run on")
    return genomes


class SequenceSimulator(BranchSimulator):
    """The simulator of sequences, on the gene trees of genomes or on species trees."""

    model: Substitutions
    result = Sequences
    level = Level.SEQUENCES

    def __init__(self, model: Substitutions, options: Options, source: object = None) -> None:
        super().__init__(model, options, source)
        self.partitions = partitions = checked_partitions(
            model.model, model.length, model.partitions, model.profiles
        )
        self.regimes, self._order = clades_of(partitions), column_order(partitions)
        self._ancestral = model.ancestral
        self._rate, self._divergence, self.rates = model.substitution, model.divergence, [model.substitution]
        checks.common_length(self.numbers())
        for each in partitions:
            refuse_traced("length", each.sites)
        self._sites = sum((each.sites for each in partitions), np.zeros(()))
        self._width = int(self._sites.max())
        if self._width > MAX_SITES:
            raise LimitError(f"the partitions have {self._width:,} sites, and the limit is {MAX_SITES:,}")
        self._alphabet = partitions[0].model.alphabet if partitions else ()
        own = [each.own_matrices for each in partitions]
        self.row_bytes = 1 + 8 * len(self._alphabet) ** 2 * (TERMS * max(own, default=0) + sum(own))

    @cached_property
    def parent_run(self) -> Genomes | Coalescents | None:  # type: ignore[override]
        return _genomes_of(self.source)

    @cached_property
    def _regimes(self) -> Regimes:
        if self.source is None or self.parent_run is None:  # a pure function has no source
            return Regimes.of(self.partitions, {}, MAX_CAPACITY if self.source is None else 1)
        run = self.parent_run
        if isinstance(run, Coalescents) and self.regimes:
            raise ValueError(
                "models by clade cannot run on a coalescent, whose branches pass several species"
            )
        counts = run.n_gene_trees if isinstance(run, Coalescents) else run.n_families
        return Regimes.of(self.partitions, run.layout["families"] or {}, int(counts.max()))

    def numbers(self) -> dict[str, np.ndarray]:
        return super().numbers() | {name: x for each in self.partitions for name, x in each.numbers().items()}

    def text(self) -> dict[str, str]:
        if self.model.partitions is None:
            own = {"model": repr(self.partitions[0].model)} if self.partitions else {}
            own["length"] = show(self._sites)
            if self.model.profiles is not None:
                pairs = self.partitions[0].profiles
                own["profiles"] = repr(dict(pairs) if self.partitions[0].families else pairs[0][1])
            return super().text() | own
        return super().text() | {"partitions": repr(self.partitions)}

    def identity(self) -> Mapping[str, object]:
        others = {k: x for k, x in self.model.given.items() if k not in _OF_PARTITIONS}
        return others | {"model": [each.identity() for each in self.partitions]}

    def layout(self) -> dict[str, Any]:
        return {
            "alphabet": list(self._alphabet),
            "sites": self._width,
            "ancestral": self._ancestral,
            "families": None if self.parent_run is None else self.parent_run.layout["families"],
        }

    def _sizes(
        self, pairing: Pairing, rows: slice
    ) -> tuple[Int[np.ndarray, " replicate"], Float[np.ndarray, " replicate"]]:
        """For each of some replicates, the number of nodes in its trees and the bytes of its result."""
        if self.parent_run is None:
            trees, own = pairing.trees, pairing.tree_rows(rows)
            nodes, tips = trees.node_estimates[own], trees.n_samples[own].clip(0)
        else:
            nodes, tips = (x[pairing.rows_in(self.parent_run, rows)] for x in self.parent_run.copy_counts)
        cells = (nodes if self._ancestral else tips) * float(self._width)
        return nodes, cells * (1 + (len(self._alphabet) > 64)) + 8 * nodes

    def prepare(self, pairing: Pairing) -> float:
        given = pairing.trees if self.parent_run is None else self.parent_run
        rows = slice(0, min(len(pairing.ids), max(_SIZED_ROWS, len(given))))
        if self._divergence is not None and (
            failure := first_failure(pairing.trees.age[pairing.tree_rows(rows)] != 0, pairing.ids)
        ):
            raise ValueError(f"divergence needs a tree with a height, but it is 0{failure[1]}")
        sizes = self._sizes(pairing, rows)[1]
        if sizes.max() > (available := MEMORY_SHARE * host_memory()):
            raise LimitError(
                f"the sequences of replicate {pairing.ids[int(sizes.argmax())]} would take "
                f"{sizes.max() / 1e9:,.1f} GB, but there is room for {available / 1e9:,.1f} GB in memory; "
                "ask for fewer sites in more replicates, and stream them to disk with out=DIRECTORY"
            )
        return float(sizes.mean()) * len(pairing.ids)

    def costs(self, pairing: Pairing, rows: slice) -> np.ndarray:
        nodes, size = self._sizes(pairing, rows)
        return _NODE_STEPS * nodes + size / _STEP_BYTES

    def chunk_function(self, rows: slice) -> SequenceChunkFunction:
        is_divergence = self._divergence is not None
        scale = rows_of(self._rate.base if self._divergence is None else self._divergence, rows)
        clock = Clock(scale, is_divergence, family_spreads(self._rate, rows))
        partitions = [each.arrays(rows) for each in self.partitions]
        flags = self.options.on_limit == "flag"
        return SequenceChunkFunction(
            clock, partitions, self._width, self._ancestral, flags, self._regimes, self._order
        )


@public_call(Substitutions)
def simulate_sequences(
    genomes_or_trees: Genomes | Genome | Coalescents | Loci | SpeciesTrees | SpeciesTree, **keywords: Any
) -> Sequences:
    """Simulate sequence alignments along every gene tree of genomes or coalescents, or along species trees.

    A family's first sequence is drawn from the model's frequencies, and the end of each branch is an exact
    draw from `exp(Qt)`. There are no insertions or deletions. Any number may be an array with one value for
    each replicate.

    Args:
        genomes_or_trees: One replicate or an ensemble, of genomes, coalescents or species trees. To use a
            phylogram, read it with `ragged="keep"`.

    Example:
        >>> from zombi_jax import sequences, species
        >>> trees = species.simulate_species_tree(1.0, n_extant=5, replicates=3)
        >>> simulate_sequences(trees, model=sequences.jc69(), length=40, divergence=0.2).tip_states.shape
        (3, 5, 40)
    """
    return simulate(Substitutions, keywords, genomes_or_trees)


simulator_for.register(Substitutions, SequenceSimulator)
