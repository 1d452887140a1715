"""The simulator of sequences, and the size of its result."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from zombi_jax import inputs
from zombi_jax.along.exponential import TERMS
from zombi_jax.along.model import BranchSimulator
from zombi_jax.along.setting import Setting
from zombi_jax.engine.host import host_memory
from zombi_jax.engine.random import Level
from zombi_jax.errors import LimitError
from zombi_jax.genomes import Genome, Genomes
from zombi_jax.inputs import first_breach, rows_of, show
from zombi_jax.models import Options, Substitutions
from zombi_jax.rates.factors import family_spreads
from zombi_jax.results.room import MEMORY_SHARE
from zombi_jax.sequences.clock import Clock
from zombi_jax.sequences.evolve import Evolve
from zombi_jax.sequences.partitions import MAX_SITES, checked_partitions
from zombi_jax.sequences.sequences import Sequences
from zombi_jax.species import SpeciesTree, SpeciesTrees

_STEP_BYTES = 32  # of the result, which count as one step of a chunk's budget
_NODE_STEPS = 4
_SIZED_ROWS = 2**20  # from which the size of a longer run is worked out


def _genomes_of(source: Any) -> Genomes | None:
    if isinstance(source, SpeciesTree | SpeciesTrees):
        return None
    if not isinstance(source, Genome | Genomes):
        hint = '; read it with species.read_trees or parse_trees, a phylogram with ragged="keep"'
        hint = hint * isinstance(source, str) + "; give its .trees" * hasattr(source, "trees")
        raise TypeError(
            f"sequences run on genomes or on species trees, not on a {type(source).__name__}{hint}"
        )
    genomes = source.as_ensemble()
    genomes.require("sequences")
    if not len(genomes):
        raise ValueError("there are no genomes to run on")
    return genomes


class SequenceSimulator(BranchSimulator):
    """Simulates sequences on the gene trees of genomes, or on species trees."""

    model: Substitutions
    result: ClassVar[Any] = Sequences
    level = Level.SEQUENCES
    carrier: Genomes | None

    def __init__(self, model: Substitutions, options: Options, source: object = None) -> None:
        super().__init__(model, options, source)
        self._partitions = partitions = checked_partitions(model.model, model.length, model.partitions)
        self.carrier, self._ancestral = _genomes_of(source), model.ancestral
        self._rate, self._divergence, self.rates = model.substitution, model.divergence, [model.substitution]
        inputs.common_length(self.numbers())
        self._sites = sum((each.sites for each in partitions), np.zeros(()))
        self._width = int(self._sites.max())
        if self._width > MAX_SITES:
            raise LimitError(f"the partitions have {self._width:,} sites, and the limit is {MAX_SITES:,}")
        self._alphabet = partitions[0].model.alphabet if partitions else ()
        own = [x for x in partitions if any(each.varies for each in x.model.parameters.values())]
        self.row_bytes = 1 + 8 * len(self._alphabet) ** 2 * (TERMS * bool(own) + len(own))

    def numbers(self) -> dict[str, np.ndarray]:
        return super().numbers() | {
            name: x for each in self._partitions for name, x in each.numbers().items()
        }

    def text(self) -> dict[str, str]:
        if self.model.partitions is None:
            return super().text() | {"length": show(self._sites)}
        return super().text() | {"partitions": repr(self._partitions)}

    def identity(self) -> Mapping[str, object]:
        others = {k: x for k, x in self.model.given.items() if k not in ("model", "length", "partitions")}
        return others | {"model": [(each.model, each.sites, each.rate) for each in self._partitions]}

    def layout(self) -> dict[str, Any]:
        return {
            "alphabet": list(self._alphabet),
            "sites": self._width,
            "ancestral": self._ancestral,
            "families": None if self.carrier is None else self.carrier.layout["families"],
        }

    def _sizes(self, setting: Setting, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """The nodes and the bytes of each of some replicates."""
        if self.carrier is None:
            trees, own = setting.trees, setting.tree_rows(rows)
            tips = trees.n_extant[own].clip(0)
            nodes = (tips + sum(counts[own] for counts in trees.event_counts.values())).clip(0)
        else:
            nodes, tips = (x[setting.rows_in(self.carrier, rows)] for x in self.carrier.copy_counts)
        cells = (nodes if self._ancestral else tips) * float(self._width)
        return nodes, cells * (1 + (len(self._alphabet) > 64)) + 8 * nodes

    def prepare(self, setting: Setting) -> float:
        given = setting.trees if self.carrier is None else self.carrier
        rows = slice(0, min(len(setting.ids), max(_SIZED_ROWS, len(given))))
        if self._divergence is not None and (
            breach := first_breach(setting.trees.age[setting.tree_rows(rows)] != 0, setting.ids)
        ):
            raise ValueError(f"divergence needs a tree with a height, but it is 0{breach[1]}")
        sizes = self._sizes(setting, rows)[1]
        if sizes.max() > (room := MEMORY_SHARE * host_memory()):
            raise LimitError(
                f"the sequences of replicate {setting.ids[int(sizes.argmax())]} would take "
                f"{sizes.max() / 1e9:,.1f} GB, but there is room for {room / 1e9:,.1f} GB in memory; ask for "
                "fewer sites in more replicates, and stream them to disk with out=DIRECTORY"
            )
        return float(sizes.mean()) * len(setting.ids)

    def costs(self, setting: Setting, rows: slice) -> np.ndarray:
        nodes, size = self._sizes(setting, rows)
        return _NODE_STEPS * nodes + size / _STEP_BYTES

    def evolver(self, rows: slice) -> Evolve:
        is_divergence = self._divergence is not None
        scale = rows_of(self._rate.base if self._divergence is None else self._divergence, rows)
        clock = Clock(scale, is_divergence, family_spreads(self._rate, rows))
        stretches = [each.stretch(rows) for each in self._partitions]
        return Evolve(clock, stretches, self._width, self._ancestral, self.options.on_limit == "flag")
