"""The models of genomes: unordered gene families, and chromosomes of ordered genes."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import TYPE_CHECKING, Any, Self, cast

from zombi_jax.errors import MAX_EVENTS, ParameterError
from zombi_jax.inputs import bounds
from zombi_jax.models.fields import Model, ParameterSpec, parameter, scores_parameter, trace_parameter
from zombi_jax.models.kinds import (
    BRANCH_MODIFIERS,
    CURVES,
    Checked,
    Choice,
    EventRate,
    Kind,
    Limit,
    Number,
    Spelling,
    Switch,
)
from zombi_jax.models.live_genomes import (
    GENES,
    GenomeTrait,
    check_links,
    named_drivers,
    optional_trait_entries,
    with_optional_trait,
)
from zombi_jax.models.named_families import OWN_RATES, CheckedFamily, Families, Point, Wgds
from zombi_jax.models.traits import UNNAMED

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike

    from zombi_jax.rates.rate import Rate
    from zombi_jax.rates.switching import Switching

MAX_FOUNDERS, MAX_CHROMOSOMES = 10**7, 1024
_DEFAULT_FAMILIES = 100
_MOST_SHOWN = 32  # the longest `root_copies` that a model's text lists in full
_GENES = bounds.whole_between(0, MAX_FOUNDERS)


@dataclass(frozen=True)
class Distance:
    """The rule for `transfer_to` that favours close relatives of the donor as recipients.

    A living lineage receives a transfer with the weight `exp(-decay * distance)`. Its distance from the donor
    is twice the time since the two split, divided by the time from the origin to the present.

    Args:
        decay: How fast the weight falls with distance. With 0, all recipients are equally likely. It may be
            an array with one value for each replicate.
    """

    decay: ArrayLike = 1.0

    def __repr__(self) -> str:
        from zombi_jax.inputs.checks import show
        from zombi_jax.inputs.traced import namespace

        return f"Distance({show(namespace(self.decay).asarray(self.decay))})"


class _Factor(Kind):
    """A factor on other rates: modifiers of one class, with no number or scope before them.

    Args:
        modifier: The name of that class in `rates.modifiers`.
        wanted: What the error message asks for, if the value is something else.
    """

    placeholder = "FACTOR"
    accepts = "ByFamily"

    def __init__(self, modifier: str, wanted: str) -> None:
        self.modifier, self.wanted = modifier, wanted

    def accepted(self) -> Any:
        """The class of its modifiers, or a union of classes."""
        from zombi_jax.rates import modifiers

        return getattr(modifiers, self.modifier)

    def checked(self, name: str, value: object) -> Checked:
        from zombi_jax.rates.rate import Rate, checked_rate

        kind = self.accepted()
        rate = checked_rate(value) if isinstance(value, kind | Rate) else None
        if (
            rate is None
            or rate.scope
            or (rate.base != 1).any()
            or len(rate.of_kind(kind)) < max(1, len(rate.modifiers))
        ):
            raise TypeError(
                f"{name} must be {self.wanted}, with no number or scope before it, not {value!r:.80}"
            )
        return rate

    def text(self, value: Checked) -> str:
        return " * ".join(map(repr, value.modifiers))

    def numbers(self, name: str, value: Checked) -> dict[str, np.ndarray]:
        return {key: values for key, values in value.numbers(name).items() if key != name}


class _Recipients(_Factor):
    """The rule for choosing the recipient of a transfer: "uniform", a `Distance`, or `DrivenBy` weights."""

    spelling = Spelling.WORD_OR_CALL
    placeholder = "RULE"
    accepts = "str | Distance | DrivenBy"

    def accepted(self) -> Any:
        from zombi_jax.rates.curves import DrivenByCurve
        from zombi_jax.rates.pairs import DrivenByPair

        return super().accepted() | DrivenByPair | DrivenByCurve

    def checked(self, name: str, value: object) -> str | Distance | Rate:
        from zombi_jax.inputs.checks import checked
        from zombi_jax.rates.curves import DrivenByCurve
        from zombi_jax.rates.drivers import is_diffusion

        if isinstance(value, str) and value == "uniform":
            return value
        if isinstance(value, str) and value == "distance":
            value = Distance()
        if isinstance(value, Distance):
            decay = bounds.Bounds("from 0 to 1e12", lambda x: (x >= 0) & (x <= 1e12))
            return Distance(checked("the decay of Distance", value.decay, decay))
        weights = super().checked(name, value)
        sources = (each.source for each in weights.of_kind(DrivenByCurve))
        if any(not isinstance(source, str) and is_diffusion(source) for source in sources):
            raise ValueError(
                f"a Curve in {name} needs a copy number or a completeness, since the weights of recipients "
                "must change in steps"
            )
        return weights

    def text(self, value: Checked) -> str:
        return str(value) if isinstance(value, str | Distance) else super().text(value)

    def numbers(self, name: str, value: Checked) -> dict[str, np.ndarray]:
        if isinstance(value, Distance):
            return {f"{name}.decay": cast("np.ndarray", value.decay)}
        return {} if isinstance(value, str) else super().numbers(name, value)


class _Chance(Number):
    """A probability, for which True and False stand for 1 and 0."""

    def checked(self, name: str, value: object) -> np.ndarray:

        from zombi_jax.inputs.traced import namespace

        xp = namespace(value)
        is_bool = not isinstance(value, float) and xp.asarray(value).dtype == bool
        return super().checked(name, xp.asarray(value, float) if is_bool else value)


class _RootCopies(Kind):
    """The number of copies of each founding family: one list, or a row of them for each replicate."""

    placeholder = "LIST"
    accepts = "ArrayLike"

    def checked(self, name: str, value: object) -> np.ndarray:
        from zombi_jax.inputs.checks import real_array
        from zombi_jax.inputs.traced import refuse_traced

        refuse_traced(name, value)
        copies = real_array(name, value)
        if copies.ndim not in (1, 2) or not _GENES.holds(copies).all():
            raise ValueError(
                f"{name} must be a list with {_GENES.words} for each founder, as in [3, 1], "
                "or have such a row per replicate"
            )
        return copies

    def text(self, value: np.ndarray) -> str:
        from zombi_jax.inputs.checks import show

        if value.ndim == 2:
            return show(value)
        return str(value.astype(int).tolist()) if len(value) <= _MOST_SHOWN else f"<{len(value):,} counts>"

    def numbers(self, name: str, value: np.ndarray) -> dict[str, np.ndarray]:
        return {name: value} if value.ndim == 2 else {}


class _Topology(Kind):
    """The shape of the founding chromosomes, "circular" or "linear": one for all, or a list with one each."""

    spelling = Spelling.NAME_OR_NAMES
    placeholder = "circular|linear"
    accepts = "str | Sequence[str]"

    def checked(self, name: str, value: object) -> str | tuple[str, ...]:
        import numpy as np

        shapes = tuple(map(str, np.ravel(np.array(value, object))))
        if not all(shape in ("circular", "linear") for shape in shapes):
            raise ValueError(f"{name} must be 'circular' or 'linear', or a list of those, not {value!r:.80}")
        return value if isinstance(value, str) else shapes

    def text(self, value: str | tuple[str, ...]) -> str:
        return value if isinstance(value, str) else str(list(value))


def _rate(help: str, *, ordered: bool = False, by_family: bool = True) -> Any:
    """Declare the rate of an event, which is 0 by default.

    Args:
        ordered: Whether it is of ordered genomes, and so may be counted per chromosome.
        by_family: Whether it may differ between families, by the modifier `ByFamily`.
    """
    scopes = ("PerCopy", "PerLineage", "Global", *["PerChromosome"] * ordered)
    return parameter(0.0, EventRate(scopes, (*BRANCH_MODIFIERS, *CURVES, *["ByFamily"] * by_family)), help)


def _extent(event: str) -> Any:
    """Declare the mean length of the gene segment that an event acts on."""
    kind = Number(
        bounds.Bounds("a mean of at least 1 gene", lambda x: (x >= 1) & (x < inf)), placeholder="MEAN"
    )
    return parameter(1.0, kind, f"The mean number of neighbouring genes in {event}. The number is geometric.")


def _is_per_copy(rate: Rate) -> bool:
    return rate.scope is None or rate.scope.__name__ == "PerCopy"


_RECIPIENTS = _Recipients("DrivenBy", "'uniform', 'distance', Distance(decay) or DrivenBy(...)")
_DUPLICATION = "The duplication rate per gene copy."
_TRANSFER = "The rate of horizontal transfer per gene copy of the donor."
_LOSS = "The loss rate per gene copy."
_ORIGINATION = "The rate per lineage at which new families arise."


@dataclass(frozen=True, kw_only=True, eq=False)
class GeneFamilies(Model):
    """Gene families that duplicate, transfer, are lost and originate along the branches of a species tree."""

    level, variant = "genomes", "family"

    duplication: Rate = _rate(_DUPLICATION)
    transfer: Rate = _rate(_TRANSFER)
    loss: Rate = _rate(_LOSS)
    origination: Rate = _rate(_ORIGINATION, by_family=False)
    family_speed: Rate | None = parameter(
        None,
        _Factor("ByFamily", "ByFamily(...)"),
        "A ByFamily(...) factor that is drawn once for each family, and multiplies its rates of duplication, "
        "transfer and loss alike.",
    )
    transfer_to: str | Distance | Rate = parameter(
        "uniform",
        _RECIPIENTS,
        "Who receives a transfer: uniform, distance, Distance(decay), or weights as DrivenBy(...).",
    )
    self_transfer: bool = parameter(False, Switch(), "Whether a lineage may receive its own transfers.")
    initial_families: np.ndarray = parameter(
        None,
        Number(_GENES, placeholder="N"),
        f"The number of families at time 0: by default {_DEFAULT_FAMILIES}, or as many as root_copies has.",
    )
    families: tuple[str | CheckedFamily, ...] | None = parameter(
        None,
        Families(_RECIPIENTS),
        "Further families: the names of some that are present at time 0, or calls of family(...) for those "
        "with rates or an origin of their own.",
    )
    root_copies: np.ndarray | None = parameter(
        None,
        _RootCopies(),
        "The number of copies of each family at time 0, such as [1, 3, 2]. By default each has one.",
    )
    replacement: np.ndarray = parameter(
        False,
        _Chance(bounds.FRACTION, "P"),
        "The chance that a transferred gene replaces a copy of its family that the recipient has.",
        couples_families=True,
    )
    max_family_size: np.ndarray | None = parameter(
        None,
        Number(bounds.POSITIVE_COUNT, placeholder="N"),
        "No duplication or transfer takes a genome past this many copies of a family.",
        couples_families=True,
    )
    wgd: Rate | tuple[tuple[Point, np.ndarray], ...] | None = parameter(
        None,
        Wgds(),
        "Whole-genome duplications: a list of (clade, time, retention), or a rate per lineage. A clade is "
        "the label of a node or a list of tips, and stands for the branch above. Time 0 is the origin.",
    )
    retention: np.ndarray | None = parameter(
        None,
        Number(bounds.FRACTION, placeholder="P"),
        "With a rate of WGDs, the chance that both copies of a gene are kept.",
    )
    burn_in: np.ndarray | None = parameter(
        None,
        Number(bounds.NON_NEGATIVE, placeholder="TIME"),
        "For how long a genome evolves from nothing before time 0, when the founders are added to it.",
    )
    joint: bool = parameter(
        False,
        Switch(),
        "Whether rates may read the genes of their own lineage. A rate that does so, as with "
        "DrivenBy('genomes:NAME', ...), implies it.",
    )
    trait: Switching | None = parameter(
        None,
        GenomeTrait(),
        "A discrete trait that evolves together with the genomes, made by `traits.discrete`. The rates read "
        "it as DrivenBy('trait', ...), and its switches may read the genes.",
    )
    record: str = parameter(
        "history",
        Choice("history", "counts"),
        "Keep every event (history), or only the profiles and the numbers of events (counts). "
        "The replicates are the same.",
    )
    trace: bool = trace_parameter()
    scores: bool = scores_parameter()
    max_events: int = parameter(MAX_EVENTS, Limit(), "The limit on the steps of one replicate.")

    def completed(self) -> Self:
        from zombi_jax.inputs.checks import checked, common_length
        from zombi_jax.inputs.traced import is_traced

        count, copies, named = (
            self.initial_families,
            self.root_copies,
            sum(each.origin is None for each in self.named),
        )
        if count is None:
            count = _DEFAULT_FAMILIES if copies is None else max(copies.shape[-1] - named, 0)
            count = checked("initial_families", count, _GENES)
        if (count.ndim or is_traced(count)) and (self.named or copies is not None):
            reason = "with families or root_copies, initial_families must be one number"
            raise ParameterError(reason, "initial_families")
        if copies is not None and copies.shape[-1] != count + named:
            reason = f"root_copies has {copies.shape[-1]:,} numbers for {int(count) + named:,} founders"
            raise ParameterError(reason, "root_copies")
        model = replace(self, initial_families=count)
        common_length(model.numbers())
        self._check_own_rates()
        self._check_burn_in()
        model._check_links()
        if (self.retention is None) != (self.wgd is None or isinstance(self.wgd, tuple)):
            if self.retention is None:
                reason = "a rate in wgd needs retention, the chance that a gene keeps its second copy"
                raise ParameterError(reason, "wgd")
            reason = "retention goes with a rate in wgd; in a list, each WGD has its own"
            raise ParameterError(reason, "retention")
        return model

    @classmethod
    def entries(cls, given: Collection[str] = ()) -> dict[str, ParameterSpec]:
        own = super().entries()
        return own if own.pop("trait", None) is None else own | optional_trait_entries()

    @classmethod
    def is_own_driver(cls, name: str, given: Collection[str]) -> bool:
        return name.startswith(GENES) or (name == UNNAMED and "states" in given)

    @classmethod
    def of_entries(cls, entries: Mapping[str, object]) -> Self:
        return cls.of(**with_optional_trait(entries))

    @cached_property
    def rates(self) -> dict[str, Rate]:
        """All that may have modifiers, by a name that starts with its keyword."""
        from zombi_jax.rates.rate import Rate

        found = {name: getattr(self, name) for name in self.parameters()}
        for each in self.named:
            own = zip((*OWN_RATES, "transfer_to"), (*each.rates, each.transfer_to), strict=True)
            found |= {f"families.{each.name}.{name}": rate for name, rate in own}
        if self.trait is not None:
            table = self.trait.table
            found |= {"switch": table.common} | {
                f"switch.{key}": table.entries[key] for key in table.modified
            }
        return {name: rate for name, rate in found.items() if isinstance(rate, Rate)}

    @property
    def is_joint(self) -> bool:
        """Whether it has `joint`, a trait, or a rate that reads the genes of its own lineage."""
        reads_genes = any(name.startswith(GENES) for name in named_drivers(self.rates))
        return self.joint or reads_genes or self.trait is not None

    def _check_links(self) -> None:
        if self.is_joint:
            check_links(self)

    def _check_own_rates(self) -> None:
        for family in self.named:
            for name, own in zip(OWN_RATES, family.rates, strict=True):
                if own is not None and not _is_per_copy(getattr(self, name)):
                    reason = f"{family.name!r} has its own {name} per copy, so the run's must be per copy too"
                    raise ParameterError(reason, "families")

    def _check_burn_in(self) -> None:
        """Refuse a burn-in in which the genome is sure to grow without bound."""
        from zombi_jax.inputs.checks import first_failure

        rates = self.duplication, self.loss
        if self.burn_in is None or self.max_family_size is not None:
            return
        if all(_is_per_copy(rate) and not rate.modifiers for rate in rates):
            gain, loss = (
                getattr(self, x).base * getattr(self, f"{x}_extent", 1) for x in ("duplication", "loss")
            )
            if failure := first_failure((gain < loss) | (self.burn_in == 0)):
                reason = f"burn_in needs duplication below loss{failure[1]}, or the genome has no equilibrium"
                raise ParameterError(reason, "burn_in")

    @cached_property
    def named(self) -> list[CheckedFamily]:
        """The families of `families` in order of id: the founders, and then those with an origin."""
        every = (CheckedFamily(x) if isinstance(x, str) else x for x in self.families or ())
        return sorted(every, key=lambda each: each.origin is not None)

    @property
    def family_ids(self) -> dict[str, int]:
        """The id of each family in `families`, by name. They come after those of the unnamed founders."""
        return {each.name: int(self.initial_families) + index for index, each in enumerate(self.named)}

    @property
    def modules(self) -> dict[str, list[int]]:
        """The ids of the families in each module, by its name."""
        found: dict[str, list[int]] = {}
        for each, number in zip(self.named, self.family_ids.values(), strict=True):
            if each.module is not None:
                found.setdefault(each.module, []).append(number)
        return found


@dataclass(frozen=True, kw_only=True, eq=False)
class OrderedGenomes(GeneFamilies):
    """Genomes as chromosomes of oriented genes. An event acts on a segment of neighbouring genes."""

    variant = "ordered"

    duplication: Rate = _rate(_DUPLICATION, ordered=True)
    transfer: Rate = _rate(_TRANSFER, ordered=True)
    loss: Rate = _rate(_LOSS, ordered=True)
    origination: Rate = _rate(_ORIGINATION, ordered=True, by_family=False)
    inversion: Rate = _rate("The inversion rate per chromosome.", ordered=True)
    transposition: Rate = _rate("The rate per chromosome at which a segment moves within it.", ordered=True)
    translocation: Rate = _rate(
        "The rate per chromosome at which a segment moves to another one.", ordered=True
    )
    fission: Rate = _rate("The fission rate per chromosome.", ordered=True, by_family=False)
    fusion: Rate = _rate("The fusion rate per chromosome.", ordered=True, by_family=False)
    chromosome_loss: Rate = _rate(
        "The rate at which each chromosome is lost as a whole.", ordered=True, by_family=False
    )
    chromosome_origination: Rate = _rate(
        "The rate per lineage at which new, empty circular chromosomes arise.", ordered=True, by_family=False
    )
    duplication_extent: np.ndarray = _extent("a duplication")
    transfer_extent: np.ndarray = _extent("a transfer")
    loss_extent: np.ndarray = _extent("a loss")
    inversion_extent: np.ndarray = _extent("an inversion")
    transposition_extent: np.ndarray = _extent("a transposition")
    translocation_extent: np.ndarray = _extent("a translocation")
    inversion_probability: np.ndarray = parameter(
        0.0,
        Number(bounds.FRACTION, placeholder="P"),
        "The chance that a transposed or translocated segment is inverted.",
    )
    chromosomes: np.ndarray = parameter(
        1,
        Number(bounds.whole_between(1, MAX_CHROMOSOMES), placeholder="N"),
        "The number of chromosomes at time 0. The founding families are dealt out to them in turn.",
        always_shown=True,
    )
    topology: str | tuple[str, ...] = parameter(
        "circular",
        _Topology(),
        "The shape of the chromosomes at time 0: one word for all, or a list with one for each.",
        always_shown=True,
    )

    def completed(self) -> Self:
        if not isinstance(self.topology, str) and (self.chromosomes != len(self.topology)).any():
            reason = (
                f"topology has {len(self.topology)} entries, but chromosomes is {self.text()['chromosomes']}"
            )
            raise ParameterError(reason, "topology")
        return super().completed()
