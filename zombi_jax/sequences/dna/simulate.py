"""The simulator of sequences on nucleotide genomes, which turns their model into arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import Level
from zombi_jax.errors import ParameterError
from zombi_jax.fixed_tree.pairing import Pairing, diffusions_in
from zombi_jax.fixed_tree.simulator import BranchSimulator
from zombi_jax.genomes.annotation import letters_in
from zombi_jax.genomes.nucleotide.result import NucleotideGenomes
from zombi_jax.inputs import checks
from zombi_jax.inputs.checks import rows_of, show
from zombi_jax.io.gff import BASES
from zombi_jax.models import Options, Substitutions
from zombi_jax.models.fields import errors_of_parameter
from zombi_jax.rates.exponential import TERMS
from zombi_jax.rates.factors import Spreads, family_spreads
from zombi_jax.rates.modifiers import ByFamily
from zombi_jax.sequences.buffer import STEP_BYTES, require_room
from zombi_jax.sequences.counted import Proposals
from zombi_jax.sequences.dna.chunk import DnaChunkFunction
from zombi_jax.sequences.dna.result import GenomeSequences
from zombi_jax.sequences.model_arrays import fastest_of
from zombi_jax.sequences.model_strings import checked_substitution_model
from zombi_jax.sequences.partitions import Partition
from zombi_jax.sequences.phylograms import Clock, require_heights
from zombi_jax.sequences.regimes import Regimes, clades_of

_INDELS = "give insertion and deletion to the genomes"
_REFUSED = {
    "length": "the genomes give the length",
    "partitions": "genes have model, and spacers intergene_model",
    "profiles": "their sites are not known beforehand",
    "root": "give the genomes their founding DNA as fasta",
    "gaps": "they are no alignment",
    "insertion": _INDELS,
    "deletion": _INDELS,
}
_NODE_BYTES = 200  # the work on a node of a stretch's tree counts as so many bytes of the result
_WORKING_BYTES = 640e6  # of the letters that are drawn at a time, unless the user chooses the workers
_SIZED_ROWS = 2**10  # the size of a longer run is estimated from so many replicates


def workers_within_memory(replicate_bytes: float) -> int:
    """The most workers that draw replicates of this size by default."""
    return max(1, int(_WORKING_BYTES / max(replicate_bytes, 1)))


def _partition(name: str, model: object, rate: np.ndarray) -> Partition:
    with errors_of_parameter(name):
        if model is None:
            raise ValueError("give model, the substitution model of the genes, such as hky85(2.0)")
        checked = checked_substitution_model(name, model)
        if "".join(checked.alphabet) != BASES:
            raise ValueError(f"on nucleotide genomes, {name} must be one of DNA, with the alphabet {BASES}")
    return Partition(name.removesuffix("model"), checked, np.zeros(()), rate)


class DnaSimulator(BranchSimulator):
    """The simulator of the DNA of nucleotide genomes."""

    model: Substitutions
    parent_run: NucleotideGenomes
    result = GenomeSequences
    level = Level.SEQUENCES

    def __init__(self, model: Substitutions, options: Options, genomes: NucleotideGenomes) -> None:
        super().__init__(model, options, genomes)
        for name, reason in _REFUSED.items():
            if getattr(model, name) is not None:
                raise ParameterError(f"{name} does not go with nucleotide genomes: {reason}", name)
        self.parent_run, self.rates = genomes, [model.substitution]
        self.partitions = (
            _partition("model", model.model, np.ones(())),
            _partition("intergene_model", model.intergene_model, model.intergene_speed),
        )
        self.regimes, self._letters = clades_of(self.partitions), letters_in(genomes.layout)
        self._genes_apart = bool(model.substitution.of_kind(ByFamily))
        self.row_bytes = 1 + 8 * len(BASES) ** 2 * (TERMS + 2) * max(x.own_matrices for x in self.partitions)
        checks.common_length(self.numbers())

    def numbers(self) -> dict[str, np.ndarray]:
        own = {x.prefix + name: values for x in self.partitions for name, values in x.model.numbers().items()}
        return super().numbers() | own | {"intergene_speed": self.model.intergene_speed}

    def text(self) -> dict[str, str]:
        own = {f"{each.prefix}model": repr(each.model) for each in self.partitions}
        return super().text() | own | {"intergene_speed": show(self.model.intergene_speed)}

    def identity(self) -> Mapping[str, object]:
        return self.model.given | {f"{each.prefix}model": each.model for each in self.partitions}

    def layout(self) -> dict[str, Any]:
        annotation = self.parent_run.layout["annotation"]
        return {name: self.parent_run.layout[name] for name in ("families", "gene_strands")} | {
            "nucleotide": True,
            "ancestral": self.model.ancestral,
            "genes_apart": self._genes_apart,
            "annotation": annotation and annotation | {"dna": None},
        }

    def _sizes(self, pairing: Pairing, rows: slice) -> tuple[Float[np.ndarray, " replicate"], ...]:
        """For each of some replicates, about the bytes of its letters, and the nodes of its trees."""
        run, nodes = self.parent_run, pairing.trees.node_estimates[pairing.tree_rows(rows)]
        own = pairing.rows_in(run, rows)
        trees = 1 + 2 * sum(counts[own].clip(0) for counts in run.event_counts.values())
        trees += 2 * self._genes_apart * run.n_families[own].clip(0)
        return nodes * run.genome_lengths[own].sum(axis=1) / run.n_samples[own].clip(1) / 4, nodes * trees

    def prepare(self, pairing: Pairing) -> float:
        if self.model.divergence is not None:
            require_heights(pairing.trees.age[pairing.tree_rows(slice(0, len(pairing.ids)))], pairing.ids)
        sizes = self._sizes(pairing, slice(0, min(len(pairing.ids), _SIZED_ROWS)))[0]
        require_room(sizes.max(), pairing.ids[int(sizes.argmax())])
        self._most_workers = workers_within_memory(sizes.max())
        return float(sizes.mean()) * len(pairing.ids)

    def plan(self, *given: Any, **keywords: Any) -> Plan:
        plan = super().plan(*given, **keywords)
        is_chosen = self.execution.workers or self.execution.executor is not None
        return plan if is_chosen else plan._replace(workers=min(plan.workers, self._most_workers))

    def costs(self, pairing: Pairing, rows: slice) -> np.ndarray:
        size, nodes = self._sizes(pairing, rows)
        return (4 * size + _NODE_BYTES * nodes) / STEP_BYTES

    def chunk_function(self, rows: slice) -> DnaChunkFunction:
        rate, divergence = self.model.substitution, self.model.divergence
        scale = rows_of(rate.base if divergence is None else divergence, rows)
        partitions, flags = [each.arrays(rows) for each in self.partitions], self.options.on_limit == "flag"
        of_one_site = Proposals(fastest_of(partitions).max(axis=1), flags)
        proposals = of_one_site if diffusions_in(self.rates) else None
        return DnaChunkFunction(
            Clock(scale, divergence is not None, Spreads(None, None, ()), proposals),
            family_spreads(rate, rows),
            self._genes_apart,
            partitions,
            flags,
            Regimes.of(self.partitions, {}, 0),
            self._letters,
        )
