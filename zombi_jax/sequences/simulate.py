"""The public call of the sequence level, and the simulator that turns its model into arrays."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, cast

import numpy as np
from jaxtyping import Float, Int

from zombi_jax.coalescent import Coalescents, Loci
from zombi_jax.columns.scores import Cells, ScoredRate, ScoredRates
from zombi_jax.engine.random import Level
from zombi_jax.errors import LimitError, ParameterError
from zombi_jax.execution import MAX_CAPACITY
from zombi_jax.fixed_tree.pairing import Pairing, diffusions_in
from zombi_jax.fixed_tree.simulator import BranchSimulator
from zombi_jax.genomes import Genome, Genomes
from zombi_jax.genomes.nucleotide.result import NucleotideGenome, NucleotideGenomes
from zombi_jax.inputs import checks
from zombi_jax.inputs.checks import first_failure, rows_of, show, value_at
from zombi_jax.inputs.traced import assigned, refuse_traced
from zombi_jax.models import Options, Substitutions, public_call
from zombi_jax.rates.exponential import TERMS
from zombi_jax.rates.factors import family_spreads
from zombi_jax.run.simulate import simulate
from zombi_jax.run.simulator import simulator_for
from zombi_jax.sequences.buffer import STEP_BYTES, require_room
from zombi_jax.sequences.charsets import MAX_SITES
from zombi_jax.sequences.chunk import SequenceChunkFunction
from zombi_jax.sequences.counted import Proposals
from zombi_jax.sequences.dna.simulate import DnaSimulator
from zombi_jax.sequences.draws import BLOCK
from zombi_jax.sequences.given import checked_gaps, checked_root
from zombi_jax.sequences.indel_history import Indels
from zombi_jax.sequences.model_arrays import fastest_of
from zombi_jax.sequences.partitions import checked_partitions, column_order
from zombi_jax.sequences.phylograms import Clock, require_heights
from zombi_jax.sequences.regimes import Regimes, clades_of
from zombi_jax.sequences.result import Sequences
from zombi_jax.species import SpeciesTree, SpeciesTrees

_OF_PARTITIONS = "model", "length", "partitions", "profiles"  # the keywords that are checked together
_NODE_STEPS = 4  # each node of a tree counts as so many steps of a chunk's budget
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
        for name in {"intergene_model", "intergene_speed"} & model.given.keys():
            raise ParameterError(f"{name} is only for the spacers of nucleotide genomes", name)
        # The alphabet is needed to read a root or gaps, which may then give the length.
        is_open = all(x is None for x in (model.length, model.partitions, model.profiles)) and model.has_data
        partitions = checked_partitions(
            model.model, 1 if is_open else model.length, model.partitions, model.profiles
        )
        self._alphabet = partitions[0].model.alphabet if partitions else ()
        if model.has_data and not partitions:
            raise ValueError("with length=0 there are no sequences, so there is no use for root or gaps")
        self._root = None if model.root is None else checked_root(model.root, model.root_name, self._alphabet)
        self.gaps = None if model.gaps is None else checked_gaps(model.gaps, self._alphabet)
        data = {"root": self._root, "gaps": self.gaps and self.gaps.missing}
        lengths = {name: values.shape[-1] for name, values in data.items() if values is not None}
        if is_open:
            partitions = checked_partitions(model.model, next(iter(lengths.values())), None)
        self.partitions = partitions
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
        for name, sites in lengths.items():
            if failure := first_failure(self._sites == sites):
                found = f"{value_at(self._sites, failure[0])}{failure[1]}"
                raise ValueError(f"{name} has {sites:,} sites, but the length of the alignment is {found}")
        self._has_indels = model.has_indels and self._width > 0
        if self._has_indels:
            self._check_indels()
        if diffusions_in(self.rates) and not np.all(self._sites):
            raise ParameterError(
                "with length=0 the result is the length of each branch. Under a continuous trait that is the "
                "integral of a curve along its path, which has no exact draw; give a model and a length",
                "substitution",
            )
        own = [each.own_matrices for each in partitions]
        self.row_bytes = 1 + 8 * len(self._alphabet) ** 2 * (TERMS * max(own, default=0) + sum(own))
        self.row_bytes += self._has_indels * (
            model.insertion_extent.row_bytes + model.deletion_extent.row_bytes
        )

    def _check_indels(self) -> None:
        """Refuse what does not go with indels."""
        if self._order is not None:
            raise ValueError(
                "with indels, the partitions must be whole ranges of sites that follow one another"
            )
        if "-" in "".join(self._alphabet):
            raise ValueError("with indels, the alphabet cannot have a '-', which is the sign of a gap")
        if (longest := max(int(each.sites.max()) for each in self.partitions)) > self.model.max_columns:
            raise LimitError(
                f"a sequence of {longest:,} sites is over max_columns={self.model.max_columns:,}, the limit "
                "with indels; raise max_columns (--max-columns)"
            )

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
        data = {"root": self._root, "gaps": self.gaps and tuple(self.gaps)}
        others = {k: data.get(k, x) for k, x in others.items() if k != "root_name"}
        return others | {"model": [each.identity() for each in self.partitions]}

    def layout(self) -> dict[str, Any]:
        return {
            "alphabet": list(self._alphabet),
            "sites": self._width,
            "ancestral": self._ancestral,
            "families": None if self.parent_run is None else self.parent_run.layout["families"],
        } | ({"gaps": True} if self._has_indels or self.gaps else {})

    def scored_rates(self) -> ScoredRates:
        if not self._has_indels:
            raise ValueError("substitutions take no Gillespie steps, so only indels can have scores")
        rates = {"insertion": (self.model.insertion, (0,)), "deletion": (self.model.deletion, (1, 2))}
        return {name: ScoredRate(x, (Cells(own),)) for name, (x, own) in rates.items() if x is not None}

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
        if self._divergence is not None:
            require_heights(pairing.trees.age[pairing.tree_rows(rows)], pairing.ids)
        sizes = self._sizes(pairing, rows)[1]
        require_room(sizes.max(), pairing.ids[int(sizes.argmax())])
        return float(sizes.mean()) * len(pairing.ids)

    def costs(self, pairing: Pairing, rows: slice) -> np.ndarray:
        nodes, size = self._sizes(pairing, rows)
        return _NODE_STEPS * nodes + size / STEP_BYTES

    def chunk_function(self, rows: slice) -> SequenceChunkFunction:
        is_divergence = self._divergence is not None
        scale = rows_of(self._rate.base if self._divergence is None else self._divergence, rows)
        partitions = [each.arrays(rows) for each in self.partitions]
        flags = self.options.on_limit == "flag"
        proposals = None
        if diffusions_in(self.rates):
            # With indels, the last block of a partition has room for new columns.
            sites = rows_of(self._sites, rows) + self._has_indels * BLOCK * len(partitions)
            proposals = Proposals(sites * fastest_of(partitions).max(axis=1), flags)
        clock, root = Clock(scale, is_divergence, family_spreads(self._rate, rows), proposals), self._root
        if root is not None and self._order is not None:
            root = assigned(root.copy(), self._order, root)
        edits = root, self.gaps, self._indels(rows) if self._has_indels else None
        return SequenceChunkFunction(
            clock, partitions, self._width, self._ancestral, flags, self._regimes, self._order, *edits
        )

    def _indels(self, rows: slice) -> Indels:
        model = self.model
        return Indels(
            tuple(np.zeros(1) if x is None else rows_of(x, rows) for x in (model.insertion, model.deletion)),
            (model.insertion_extent.at(rows), model.deletion_extent.at(rows)),
            [rows_of(each.rate, rows) for each in self.partitions],
            model.max_columns,
            model.scores,
        )


@public_call(Substitutions)
def simulate_sequences(
    genomes_or_trees: Genomes | Genome | Coalescents | Loci | SpeciesTrees | SpeciesTree, **keywords: Any
) -> Sequences:
    """Simulate sequence alignments along every gene tree of genomes or coalescents, or along species trees.

    A family's first sequence is drawn from the model's frequencies, unless `root` gives it, and the end of
    each branch is an exact draw from `exp(Qt)`. With `insertion` or `deletion`, the result is the true
    alignment. Any number may be an array with one value for each replicate.

    On nucleotide genomes, genes evolve under `model` and spacers under `intergene_model`, and the result is a
    `GenomeSequences`, which has the DNA of every node.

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


@simulator_for.register
def _(model: Substitutions, options: Options, source: object = None) -> BranchSimulator:
    if isinstance(source, NucleotideGenome | NucleotideGenomes):
        return DnaSimulator(model, options, cast(NucleotideGenomes, _genomes_of(source)))
    return SequenceSimulator(model, options, source)
