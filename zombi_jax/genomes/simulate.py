"""The public calls of the genome level, and the simulator that turns their model into arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, Shaped

from zombi_jax.columns.scores import LAST_CHANNEL, ScoredRate, ScoredRates, channel_rates
from zombi_jax.engine.random import Level
from zombi_jax.fixed_tree.pairing import Pairing
from zombi_jax.fixed_tree.simulator import BranchSimulator
from zombi_jax.genomes import log
from zombi_jax.genomes.chunk import GenomeChunkFunction
from zombi_jax.genomes.live import LiveParts, live_parts
from zombi_jax.genomes.parameters import FOUNDING, ChannelNumbers, GenomeConfig, GenomeNumbers, OwnRates, Unit
from zombi_jax.genomes.points import NamedPoint, Points
from zombi_jax.genomes.result import Genomes
from zombi_jax.genomes.transfer_rules import TransferRules
from zombi_jax.inputs.checks import columns_of, common_length, replicate_ids, rows_of
from zombi_jax.inputs.labels import labelled, vector_in_order
from zombi_jax.inputs.starts import is_of_a_chunk, two_readings
from zombi_jax.inputs.traced import is_traced, namespace
from zombi_jax.models import GeneContent, GeneFamilies, Options, OrderedGenomes, public_call
from zombi_jax.models.genomes import MAX_CHROMOSOMES
from zombi_jax.models.named_families import OWN_RATES, Point
from zombi_jax.rates import scope
from zombi_jax.rates.drivers import Clade
from zombi_jax.rates.factors import family_spreads
from zombi_jax.rates.live import without_live
from zombi_jax.rates.modifiers import ByFamily, OnTotalDiversity
from zombi_jax.rates.rate import Rate
from zombi_jax.run.simulate import simulate
from zombi_jax.run.simulator import simulator_for
from zombi_jax.species import SpeciesTree, SpeciesTrees
from zombi_jax.trees.nodes import are_phylograms


def checked_root_copies(
    root_copies: ArrayLike | None,
    families: Sequence[str] | None,
    initial_families: ArrayLike | None,
    replicates: int | None,
) -> ArrayLike | None:
    """The keyword `root_copies`, put into the order of `families` if it has labels.

    A flat array that is as long as the run is refused, unless `initial_families` or `families` settles its
    meaning. It could hold a count for each founding family, or one for each replicate.
    """
    names = [] if families is None else list(families)
    if (table := labelled(root_copies)) and (names or table.axes[-1] is not None):
        if not names:
            raise ValueError(
                "root_copies has labels, so name the same families in families=; "
                "to go by position, give its .to_numpy()"
            )
        return vector_in_order("root_copies", root_copies, names)
    # A list is taken to be typed by hand, one count for each founder. An array may have come from a prior.
    shape: tuple[int, ...] = getattr(root_copies, "shape", ())
    is_array = len(shape) == 1 and not is_of_a_chunk(root_copies)
    if is_array and initial_families is None and not names and 1 < shape[0] == replicates:
        spelling = f"also give initial_families={shape[0]}"
        raise two_readings("root_copies", np.asarray(root_copies).tolist(), "each family's copies", spelling)
    return root_copies


_POINTS_COST = 16  # steps for each branch of a replicate whose points are its own
# The events that act on a gene segment.
SEGMENTAL = [kind for kind in range(log.TRANSLOCATION + 1) if kind != log.ORIGINATION]


def _unit(kind: int, given: type | None) -> Unit:
    """What the rate of a kind of event is counted over, if the user gave it this scope or none."""
    if (
        given is scope.PerCopy
        or (kind in SEGMENTAL and given is scope.Global)
        or (kind <= log.LOSS and not given)
    ):
        return Unit.COPY
    if given is scope.PerChromosome:
        return Unit.CHROMOSOME
    if kind in (log.ORIGINATION, log.CHROMOSOME_ORIGINATION):
        return Unit.LINEAGE
    if given is scope.PerLineage:
        return Unit.GENOME if kind in SEGMENTAL else Unit.LINEAGE
    return Unit.CHROMOSOME


def _padded(
    rows: Shaped[np.ndarray, "replicate family"], least: int
) -> Shaped[np.ndarray, "replicate padded"]:
    """Pad rows with zeros to a power of two, since each different length is compiled separately."""
    return np.pad(rows, ((0, 0), (0, max(least, 1 << rows.shape[1].bit_length()) - rows.shape[1])))


def _rings(topology: str | tuple[str, ...]) -> Bool[np.ndarray, "1 chromosome"]:
    """Whether each founding chromosome is circular, as one row for all replicates."""
    return np.resize(np.array(topology) == "circular", (1, MAX_CHROMOSOMES))


def _is_zero(rate: Rate) -> bool:
    """Whether a rate is known to be 0 in every replicate."""
    return not is_traced(rate.base) and rate.base.ndim == 0 and rate.base == 0


def _factor(value: object) -> Rate:
    """The value of `family_speed` as a rate, which is 1 if it has no modifiers."""
    return value if isinstance(value, Rate) else Rate(np.ones(()))


def _channel(rate: Rate, rows: slice) -> ChannelNumbers:
    caps = tuple(rows_of(each.cap, rows) for each in rate.of_kind(OnTotalDiversity))
    return ChannelNumbers(rows_of(rate.base, rows), caps, family_spreads(rate, rows))


class GenomeSimulator(BranchSimulator):
    """The simulator of gene families and of ordered genomes.

    Attributes:
        is_coupled: Whether gene copies affect each other's rates or fates. All lineages of a tree must then
            be followed together in order of time, by `CoupledProcess`. Otherwise `FamilyProcess` runs.
        config: The structure of the model.
        linked: The rates of the channels and then the own rates of families, with any links to live drivers.
    """

    model: GeneFamilies
    result = Genomes
    level = Level.GENOMES
    chunk_class = GenomeChunkFunction

    def __init__(self, model: GeneFamilies, options: Options, source: object = None) -> None:
        super().__init__(model, options, source)
        ordered = isinstance(model, OrderedGenomes)
        rates = {kind: getattr(model, name) for kind, name in log.NAMES.items() if hasattr(model, name)}
        self._events = [log.NAMES[kind] for kind in rates]
        # Rearrangements and events of chromosomes get no channel if their rate is 0.
        self._rates = {kind: x for kind, x in rates.items() if kind <= log.ORIGINATION or not _is_zero(x)}
        self._speed, self._rules = _factor(model.family_speed), TransferRules(model)
        units = {kind: _unit(kind, rate.scope) for kind, rate in self._rates.items()}
        is_global = tuple(rate.scope is scope.Global for rate in self._rates.values())
        self.is_coupled = (
            ordered
            or model.is_joint
            or any(is_global)
            or any(unit != _unit(kind, None) for kind, unit in units.items())
            or any(model.parameters()[name].couples_families for name in model.given)
        )
        history = model.record == "history"
        by_family = any(rate.of_kind(ByFamily) for rate in (*self._rates.values(), self._speed))
        adds_chromosomes = log.FISSION in units or log.CHROMOSOME_ORIGINATION in units
        adds_chromosomes |= ordered and model.wgd is not None
        one_chromosome = not adds_chromosomes and "chromosomes" not in model.given
        self.config = GenomeConfig(
            tuple(units.items()),
            is_global,
            ordered,
            one_chromosome,
            history,
            model.self_transfer,
            by_family,
            model.wgd is not None,
        )
        self.record_bytes = 96 if model.trace else 16 if history or self.is_coupled else 5
        self.row_bytes = 1 if model.root_copies is None else 8 * model.root_copies.shape[-1]
        self.row_bytes += 24 * len(model.named)
        self._wgd_rate = model.wgd if isinstance(model.wgd, Rate) else None
        self._own_columns, own_rates = self._own_rate_columns()
        self._own_kinds = tuple(kind for kind, _ in own_rates)
        self.linked = [*self._rates.values(), *(rate for _, rate in own_rates)]
        switches = [] if model.trait is None else model.trait.table.rates
        self.row_bytes += self._rules.row_bytes + (0 if model.trait is None else 8 * model.trait.cells)
        # The rate map gets a plain rate, then one for each channel, then those of single families and of
        # WGDs, and then the weights of recipients. The processes apply `OnTotalDiversity` and `ByFamily`
        # themselves, since those differ between rates.
        mapped = [*self.linked, self._wgd_rate, *self._rules.weights, *switches]
        own = [
            Rate(
                np.ones(()),
                None,
                tuple(x for x in rate.modifiers if not isinstance(x, OnTotalDiversity | ByFamily)),
            )
            for rate in mapped
            if rate is not None
        ]
        self.rates = [Rate(np.ones(())), *(map(without_live, own) if model.is_joint else own)]
        self._clades = list(dict.fromkeys(point.clade for *_, point, _ in self._named_points()))
        self.regimes = [Clade({f"[{', '.join(labels)}]": labels}) for labels in self._clades]
        self.regimes += self._rules.drivers
        self._further = len(self._rules.weights) - 1 + len(switches)

    def _own_rate_columns(self) -> tuple[Int[np.ndarray, "family 3"], list[tuple[int, Rate]]]:
        """The `column` of `OwnRates`, and the kind and the rate of each column that it adds.

        Rates of one kind share a column if they have no modifiers.
        """
        columns = np.zeros((len(self.model.named) + 1, len(OWN_RATES)), np.int32)
        added: dict[tuple[int, int], tuple[int, Rate]] = {}
        for row, family in enumerate(self.model.named):
            for kind, rate in enumerate(family.rates):
                if rate is not None:
                    key = kind, row if rate.modifiers else -1
                    columns[row, kind] = added.setdefault(key, (len(self._rates) + len(added), rate))[0]
        return columns, [(kind, rate) for (kind, _), (_, rate) in added.items()]

    def _named_points(self) -> list[tuple[str, str, Point, int]]:
        """For each point of the user's: its keyword, its words in messages, itself and its code."""
        placed = [(each.name, each.origin) for each in self.model.named if each.origin is not None]
        points = [
            ("families", f"the origin of {name!r}", origin, FOUNDING - 1 - index)
            for index, (name, origin) in enumerate(placed)
        ]
        for index, (point, _) in enumerate(self.model.wgd if isinstance(self.model.wgd, tuple) else ()):
            points.append(("wgd", f"the WGD above {point.clade_text}", point, index))
        return points

    def layout(self) -> dict[str, Any]:
        trait, modules = self.model.trait, self.model.modules
        optional = {"modules": modules, "trait": trait and trait.layout(history=True)}
        return {
            "ordered": self.config.ordered,
            "history": self.config.history,
            "events": [*self._events, *log.WGD_EVENTS * self.config.has_wgd],
            "families": self.model.family_ids,
            "channels": [log.NAMES[kind] for kind in self._rates] + ["switch"] * (trait is not None),
        } | {name: value for name, value in optional.items() if value}

    def scored_rates(self) -> ScoredRates:
        bases, trait = {log.NAMES[kind]: rate.base for kind, rate in self._rates.items()}, self.model.trait
        rates = channel_rates(bases | ({} if trait is None else {"switch": trait.table.common.base}))
        if self._wgd_rate is not None:
            rates["wgd"] = ScoredRate(self._wgd_rate.base, LAST_CHANNEL)
        # The coupled process proposes such events at the larger of two rates, of which neither is a factor.
        shared = {log.EVENTS[kind] for kind in self._own_kinds if self.is_coupled}
        return {name: rate for name, rate in rates.items() if name not in shared}

    def prepare(self, pairing: Pairing) -> float:
        if are_phylograms(pairing.trees.take(np.arange(1))):
            raise ValueError('genomes need a dated tree, but this one was read with ragged="keep"')
        return 0

    def costs(self, pairing: Pairing, rows: slice) -> float | Float[np.ndarray, " replicate"]:
        times = [self.model.burn_in, *(point.time for *_, point, _ in self._named_points())]
        if self._wgd_rate is None and not any(each is not None and each.ndim for each in times):
            return 0
        return _POINTS_COST * pairing.trees.node_estimates[pairing.tree_rows(rows)]

    def _own_rates(self, rows: slice) -> OwnRates | None:
        if not self._own_kinds:
            return None
        rates = [rate for each in self.model.named for rate in each.rates] + [None] * len(OWN_RATES)
        bases = columns_of([np.array(-1.0) if rate is None else rate.base for rate in rates], rows)
        return OwnRates(bases.reshape(len(bases), -1, len(OWN_RATES)), self._own_columns[None])

    def params(self, rows: slice) -> GenomeNumbers:
        """The parameters of some replicates, each with a row for every replicate or one for all."""

        model, numbers = self.model, self.numbers()

        def number(name: str, default: float = 0) -> np.ndarray:
            values = numbers.get(name, default)
            return rows_of(namespace(values).asarray(values, float), rows)

        def if_given(name: str) -> np.ndarray | None:
            return number(name) if name in numbers else None

        copies = model.root_copies
        if copies is not None:
            copies = _padded(copies[rows] if copies.ndim == 2 else copies[None], 128).astype(np.int32)
        placed = sum(each.origin is not None for each in model.named)
        retentions: list[Any] = (
            [x for _, x in model.wgd] if isinstance(model.wgd, tuple) else [model.retention]
        )
        return GenomeNumbers(
            channels={kind: _channel(rate, rows) for kind, rate in self._rates.items()},
            speed=family_spreads(self._speed, rows),
            founders=number("initial_families").astype(np.int32) + np.int32(len(model.named) - placed),
            root_copies=copies,
            decay=self._rules.decays(rows),
            replacement=if_given("replacement"),
            max_family_size=if_given("max_family_size"),
            extents={
                kind: 1 - 1 / x
                for kind in SEGMENTAL
                if (x := if_given(f"{log.EVENTS[kind]}_extent")) is not None
            },
            flip=number("inversion_probability", 0),
            chromosomes=number("chromosomes", 1).astype(np.int32),
            circular=_rings(model.topology) if isinstance(model, OrderedGenomes) else None,
            placed=np.array([placed], np.int32) if placed else None,
            own_rates=self._own_rates(rows),
            retention=None if model.wgd is None else columns_of(retentions, rows),
            burn_in=if_given("burn_in"),
            rules=self._rules.of_family,
        )

    def live_parts(self, rows: slice, of_tree: Sequence[Rate] = ()) -> LiveParts:
        """What a joint run adds for some replicates. `of_tree` are birth and death, if the tree grows."""
        return live_parts(self.model, self.linked, self._own_kinds, self._rules, rows, of_tree)

    def chunk_function(self, rows: slice) -> GenomeChunkFunction:
        named = tuple(
            NamedPoint(
                keyword,
                words,
                self._clades.index(x.clade),
                None if x.time is None else rows_of(x.time, rows),
                code,
            )
            for keyword, words, x, code in self._named_points()
        )
        numbers, wgd_rate = (
            self.params(rows),
            None if self._wgd_rate is None else _channel(self._wgd_rate, rows),
        )
        has_points = named or wgd_rate or numbers.burn_in is not None
        return self.chunk_class(
            self.config,
            numbers,
            is_coupled=self.is_coupled,
            has_factors=any(rate.modifiers for rate in self.rates[: -1 - self._further]),
            has_weights=any(without_live(each).modifiers for each in self._rules.weights),
            points=Points(named, wgd_rate, numbers, self.model.scores) if has_points else None,
            own_kinds=self._own_kinds,
            max_events=self.model.max_events,
            on_limit=self.options.on_limit,
            trace=self.model.trace,
            scores=self.model.scores,
            pairs=self._rules.scores(len(self._clades), rows),
            further=self._further,
            live=self.live_parts(rows) if self.model.is_joint else None,
        )


def _simulate(model: type[GeneFamilies], keywords: dict[str, Any], trees: object) -> Genomes:
    """Run a model, once `root_copies` has been checked against the number of replicates."""
    if (copies := keywords.pop("root_copies", None)) is not None:
        # Whether an array of copies has two readings depends on the length that the rest gives the run.
        rest = model.of(**{k: x for k, x in keywords.items() if k in model.parameters()})
        numbers, ids = rest.numbers(), None
        if keywords.get("replicates") is not None or common_length(numbers):
            ids = replicate_ids(keywords.get("replicates"), numbers)
        count = len(ids) if ids is not None else len(trees) if isinstance(trees, SpeciesTrees) else 1
        names = [each.name for each in rest.named if each.origin is None]
        copies = checked_root_copies(copies, names, keywords.get("initial_families"), count)
    return simulate(model, keywords | {"root_copies": copies}, trees)


@public_call(GeneFamilies)
def simulate_genomes_family(trees: SpeciesTrees | SpeciesTree, **keywords: Any) -> Genomes:
    """Simulate the duplication, transfer, loss and origination of gene families along species trees.

    Genes evolve on the complete tree, so lineages that later die out give and receive genes too. Rates are
    per unit of the tree's time. Any number may be an array with one value for each replicate.

    Args:
        trees: One species tree, or an ensemble of them. They must be dated.

    Example:
        >>> from zombi_jax.species import simulate_species_tree
        >>> tree = simulate_species_tree(1.0, n_extant=5)
        >>> simulate_genomes_family(tree, loss=0.2, initial_families=8, replicates=3).profiles.shape
        (3, 8, 5)
    """
    return _simulate(GeneFamilies, keywords, trees)


@public_call(OrderedGenomes)
def simulate_genomes_ordered(trees: SpeciesTrees | SpeciesTree, **keywords: Any) -> Genomes:
    """Simulate genomes along species trees, with their genes in order on chromosomes and on either strand.

    It has the events of `simulate_genomes_family`, which here act on gene segments (runs of neighbouring
    genes), and also rearrangements and the events of whole chromosomes. Any number may be an array with one
    value for each replicate.

    Args:
        trees: One species tree, or an ensemble of them. They must be dated.
    """
    return _simulate(OrderedGenomes, keywords, trees)


@public_call(GeneContent, pure=True)
def genome(**keywords: Any) -> GeneContent:
    """Describe gene families that evolve together with their tree, for `joint.simulate_joint`.

    Args:
        keywords: Those of `simulate_genomes_family` that need no finished tree. So there is no WGD, burn-in,
            `Distance`, or family with an origin.
    """
    named = GeneContent.of(families=keywords.get("families")).named
    copies = checked_root_copies(keywords.get("root_copies"), [each.name for each in named], None, None)
    return GeneContent.of(**keywords | {"root_copies": copies})


simulator_for.register(GeneFamilies, GenomeSimulator)
