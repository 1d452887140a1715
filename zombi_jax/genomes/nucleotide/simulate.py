"""The public call for nucleotide genomes, and the simulator that turns their model into arrays."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
from jaxtyping import Float

from zombi_jax.columns.ragged import Table
from zombi_jax.engine.job import padded_table
from zombi_jax.errors import ParameterError
from zombi_jax.genomes import log
from zombi_jax.genomes.annotation import read_annotation
from zombi_jax.genomes.nucleotide.choice import ARCS
from zombi_jax.genomes.nucleotide.chunk import NucleotideChunkFunction
from zombi_jax.genomes.nucleotide.founding import Founding, even_genes, founding_of
from zombi_jax.genomes.nucleotide.result import NucleotideGenomes
from zombi_jax.genomes.parameters import BaseNumbers, Unit
from zombi_jax.genomes.simulate import GenomeSimulator
from zombi_jax.inputs.checks import columns_of, rows_of
from zombi_jax.models import Nucleotides, Options, public_call
from zombi_jax.models.nucleotides import MAX_SOURCE_BASES
from zombi_jax.run.simulate import simulate
from zombi_jax.run.simulator import simulator_for
from zombi_jax.species import SpeciesTree, SpeciesTrees

_OF_CHROMOSOMES = log.FISSION, log.FUSION, log.CHROMOSOME_LOSS
_STEEPEST = 700  # the decay of a mean of 1, under which a second base has no weight that a draw resolves
_BLOCK_BYTES = 200  # the memory that it takes to lay out one founding block


@np.errstate(divide="ignore")
def _decay(mean: Float[np.ndarray, " replicate"]) -> Float[np.ndarray, " replicate"]:
    """How fast the logarithm of a geometric law falls."""
    return np.minimum(-np.log1p(-1 / mean), _STEEPEST)


class NucleotideSimulator(GenomeSimulator):
    """The simulator of genomes in base pairs."""

    model: Nucleotides
    result = NucleotideGenomes
    chunk_class = NucleotideChunkFunction

    def __init__(self, model: Nucleotides, options: Options, source: object = None) -> None:
        super().__init__(model, options, source)
        self._annotation = None
        if model.has_files:
            topology = cast("str | None", model.topology)
            self._annotation = read_annotation(model.gff, model.fasta, topology, model.trim_overlaps)
            if (longest := self._annotation.lengths.max()) > MAX_SOURCE_BASES:
                reason = f"a chromosome has {longest:,} bases, and the limit is {MAX_SOURCE_BASES:,}"
                raise ParameterError(reason, "gff" if model.gff else "fasta")
        most = np.max(model.n_chromosomes) if self._annotation is None else len(self._annotation.lengths)
        self.config = self.config._replace(
            units=tuple((x, Unit.CHROMOSOME if x in _OF_CHROMOSOMES else Unit.LINEAGE) for x in self._rates),
            one_chromosome=bool(most == 1)
            and not self._rates.keys() & {log.FISSION, log.CHROMOSOME_ORIGINATION},
            has_indels=log.INSERTION in self._rates or log.DELETION in self._rates,
        )
        self._laws = {log.INSERTION: model.insertion_extent, log.DELETION: model.deletion_extent}
        self.row_bytes += sum(x.row_bytes for x in self._laws.values() if x.name != "Geometric")
        if self.varying().keys() & {"chromosomes", "root_length", "genes", "gene_length"}:
            self.row_bytes += _BLOCK_BYTES * int(most * (2 * model.genes.max() + 1))

    def identity(self) -> Mapping[str, object]:
        given = {name: x for name, x in self.model.given.items() if name not in ("gff", "fasta")}
        # One digest covers both files. An error names its key when either has changed.
        return given if self._annotation is None else given | {"gff or fasta": self._annotation.digest}

    def layout(self) -> dict[str, Any]:
        own, layout = self._annotation, super().layout() | {"ordered": False, "nucleotide": True}
        if own is None:
            return layout | {"annotation": None, "gene_strands": None}
        families = {name: family for family, name in enumerate(own.gene_names)}
        return layout | {
            "annotation": own.layout(),
            "gene_strands": own.strand.tolist(),
            "families": families,
        }

    def _founding(self, rows: slice) -> Founding:
        """The genomes at time 0 of some replicates, or one for all."""
        model, own = self.model, self._annotation
        if own is not None:
            counts = np.bincount(own.chromosome, minlength=len(own.lengths))
            table = Table.of(np.array([len(counts)]), {"length": own.lengths, "circular": own.circular})
            return founding_of(table, Table.of(counts, {"start": own.start, "end": own.end}))
        numbers = [np.asarray(model.n_chromosomes), model.root_length, model.genes, model.gene_length]
        counts, *of_genomes = columns_of(numbers, rows).astype(np.int64).T
        table, shapes = Table.of(counts, {}), model.topology or "circular"
        lengths, genes, gene_length = map(table.spread, of_genomes)
        if isinstance(model.chromosomes, tuple):
            given, shapes = zip(*model.chromosomes, strict=True)
            lengths = np.resize(given, table.size)
        columns = {"length": lengths, "circular": np.resize(np.array(shapes) == "circular", table.size)}
        return founding_of(Table(table.offsets, columns), even_genes(lengths, genes, gene_length))

    def _base_numbers(self, founding: Founding, rows: slice) -> BaseNumbers:
        means = {kind: getattr(self.model, f"{log.NAMES[kind]}_extent") for kind in (*ARCS, log.ORIGINATION)}
        means[log.CHROMOSOME_ORIGINATION], tails = means[log.ORIGINATION], {}
        for kind, law in self._laws.items():
            if law.name == "Geometric":
                means[kind] = law.parameters["mean"]
            elif kind in self._rates:
                tails[kind] = law.at(rows).tails(0)[0]
        cells = founding.cells
        return BaseNumbers(
            padded_table(cells["cell"]),
            cells.offsets[:-1].astype(np.int32),
            cells.counts.astype(np.int32),
            {kind: _decay(rows_of(mean, rows)) for kind, mean in means.items() if kind in self._rates},
            tails,
        )

    def chunk_function(self, rows: slice) -> NucleotideChunkFunction:
        function, founding = cast(NucleotideChunkFunction, super().chunk_function(rows)), self._founding(rows)
        numbers = function.numbers._replace(
            founders=founding.genes.astype(np.int32),
            chromosomes=founding.chromosomes.counts.astype(np.int32),
            circular=None,
            extents={},
            bases=self._base_numbers(founding, rows),
        )
        return replace(function, numbers=numbers, founding=founding)


@public_call(Nucleotides)
def simulate_genomes_nucleotide(trees: SpeciesTrees | SpeciesTree, **keywords: Any) -> NucleotideGenomes:
    """Simulate genomes in base pairs along species trees, with genes and spacers on their chromosomes.

    The genome at time 0 is made from numbers, or read from a GFF3 and a FASTA file. Only indels cut a gene.
    Rates are per lineage or per chromosome, and extents are in bases. Any number may be an array with one
    value for each replicate. `simulate_sequences` gives the result its DNA.

    Args:
        trees: One species tree, or an ensemble of them. They must be dated.

    Example:
        >>> from zombi_jax.species import simulate_species_tree
        >>> tree = simulate_species_tree(1.0, n_extant=3)
        >>> simulate_genomes_nucleotide(tree, root_length=5000, genes=4, inversion=2.0).genome_lengths
        array([[5000, 5000, 5000]])
    """
    return simulate(Nucleotides, keywords, trees)


simulator_for.register(Nucleotides, NucleotideSimulator)
