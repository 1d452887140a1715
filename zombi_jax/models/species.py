"""The birth-death model of species trees."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

from zombi_jax.errors import MAX_ATTEMPTS, MAX_EVENTS, MAX_LINEAGES, ParameterError
from zombi_jax.execution import MAX_CAPACITY
from zombi_jax.inputs import bounds
from zombi_jax.models.fields import (
    REQUIRED,
    Model,
    parameter,
    scores_parameter,
    trace_parameter,
)
from zombi_jax.models.kinds import (
    SMOOTH_TIME,
    Choice,
    EventRate,
    Kind,
    Limit,
    Number,
    Spelling,
)

if TYPE_CHECKING:
    import numpy as np

    from zombi_jax.rates.rate import Rate

    # The time of each mass extinction, and the fraction of lineages that it kills.
    Pulses = tuple[tuple[np.ndarray, np.ndarray], ...]

_LONGEST = 1e50  # the time for which a tree of a given size may have a net rate of about 0
_SCOPES = ("PerLineage", "Global")
TREE_RATE = EventRate(_SCOPES, ("OnTime", "OnTotalDiversity", "FromParent", "ByLineage", *SMOOTH_TIME))
TIPS = Number(bounds.POSITIVE_COUNT, placeholder="N")


class _MassExtinctions(Kind):
    """A list of mass extinctions, each a time and the fraction of lineages that is lost then."""

    spelling = Spelling.PAIRS
    placeholder = "PAIRS"
    accepts = "Sequence[tuple[ArrayLike, ArrayLike]] | Mapping[float, ArrayLike]"

    def checked(self, name: str, value: object) -> Pulses | None:
        from zombi_jax.inputs.checks import as_pairs, checked

        pulses = tuple(
            (
                checked("the time of a mass extinction", time, bounds.POSITIVE),
                checked("the fraction lost in a mass extinction", fraction, bounds.FRACTION),
            )
            for time, fraction in as_pairs(name, value, "time, fraction lost")
        )
        return pulses or None

    def text(self, value: Pulses) -> str:
        from zombi_jax.inputs.checks import show

        return f"[{', '.join(f'({show(time)}, {show(fraction)})' for time, fraction in value)}]"

    def numbers(self, name: str, value: Pulses) -> dict[str, np.ndarray]:
        return {
            f"{name}.{word}{index}": values
            for index, pulse in enumerate(value)
            for word, values in zip(("time", "fraction"), pulse, strict=True)
        }


@dataclass(frozen=True, kw_only=True, eq=False)
class BirthDeath(Model):
    """The birth-death model of species trees, with its stop rule, its sampling and its fossils."""

    level, variant = "species", "birth-death"

    birth: Rate = parameter(
        REQUIRED, TREE_RATE, "The speciation rate per lineage, such as 1.0 or 1.0 * OnTime({0: 1, 5: 0.3})."
    )
    death: Rate = parameter(0.0, TREE_RATE, "The extinction rate per lineage.", always_shown=True)
    total_time: np.ndarray | None = parameter(
        None,
        Number(bounds.POSITIVE, placeholder="TIME"),
        "Stop at this time after the origin. A tree that dies out earlier is kept, with no extant tips.",
    )
    n_extant: np.ndarray | None = parameter(
        None,
        TIPS,
        "Condition on exactly this many sampled tips. The tree has the age `total_time`, or else one that is "
        "drawn under a flat prior. The rates must be per lineage, and may depend only on time.",
    )
    max_age: np.ndarray | None = parameter(
        None,
        Number(bounds.POSITIVE, placeholder="TIME"),
        "The upper end of the flat prior on the age, for `n_extant` without `total_time`.",
    )
    until_extant: np.ndarray | None = parameter(
        None, TIPS, "Grow until this many lineages are alive, and stop just before the next birth or death."
    )
    min_extant: np.ndarray | None = parameter(
        None,
        Number(bounds.COUNT, placeholder="N"),
        "Condition on at least this many sampled tips: a tree with fewer is started again.",
    )
    sampling: np.ndarray = parameter(
        1.0,
        Number(bounds.POSITIVE_FRACTION, placeholder="P"),
        "The chance that a lineage alive at the present is sampled.",
    )
    fossils: np.ndarray = parameter(
        0.0, Number(bounds.NON_NEGATIVE), "The rate per lineage at which fossils are sampled."
    )
    mass_extinctions: Pulses | None = parameter(
        None,
        _MassExtinctions(),
        "Pairs of a time and the fraction of lineages lost then: [(3, 0.75), (6, 0.5)].",
    )
    times_from: str = parameter(
        "origin",
        Choice("origin", "present"),
        "Whether the times of `OnTime`, `Exponential` and mass extinctions count forward from the origin, or "
        "are ages that count back from the present.",
    )
    start: str = parameter(
        "stem",
        Choice("stem", "crown"),
        "Start with one lineage (stem), or with two that both leave a sampled tip (crown).",
        always_shown=True,
    )
    record: str = parameter(
        "complete",
        Choice("complete", "extant", "sampled"),
        "Keep the complete tree, only the extant tree, or the sampled tree of the extant tips and the "
        "fossils. An extant tree with `n_extant` is drawn without its extinct and unsampled lineages.",
    )
    trace: bool = trace_parameter()
    scores: bool = scores_parameter()
    max_lineages: int = parameter(
        MAX_LINEAGES, Limit(MAX_CAPACITY), "The limit on the lineages of a tree that are alive at one time."
    )
    max_events: int = parameter(
        MAX_EVENTS, Limit(), "The limit on the events of a tree, over all its attempts."
    )
    max_attempts: int = parameter(
        MAX_ATTEMPTS, Limit(), "The limit on how often a tree is started, to meet a condition."
    )

    @property
    def rates(self) -> dict[str, Rate]:
        """The rate of each kind of event, by the name of its parameter."""
        return {"birth": self.birth, "death": self.death}

    @cached_property
    def values(self) -> dict[str, np.ndarray]:
        """The parameters that are plain numbers and not at their defaults, by name.

        A simulation is faster without the numbers that do nothing, such as `sampling=1`.
        """
        return {name: x for name, x in self.given.items() if isinstance(self.parameters()[name].kind, Number)}

    @property
    def pulses(self) -> Pulses:
        """The time and the fraction lost of each mass extinction. It is empty if there are none."""
        return self.mass_extinctions or ()

    @property
    def crown(self) -> bool:
        """Whether the tree starts with two lineages."""
        return self.start == "crown"

    @property
    def from_present(self) -> bool:
        """Whether the times of schedules and of mass extinctions are ages."""
        return self.times_from == "present"

    @property
    def has_epochs(self) -> bool:
        """Whether any rate has a schedule, or there is a mass extinction."""
        from zombi_jax.rates.modifiers import OnTime

        return bool(self.pulses) or any(rate.of_kind(OnTime) for rate in self.rates.values())

    @property
    def has_smooth_time(self) -> bool:
        """Whether any rate has an `Exponential` or a curve of time."""
        from zombi_jax.rates.curves import smooth_modifiers

        return any(map(smooth_modifiers, self.rates.values()))

    @property
    def is_forward(self) -> bool:
        """Whether the tree grows at the model's own rates. With `n_extant`, other sizes start again."""
        return self.n_extant is None or self.has_smooth_time

    @property
    def is_dated(self) -> bool:
        """Whether the tree is drawn for a number of tips and an age, which is given or is drawn first."""
        has_age = self.total_time is not None or self.max_age is not None
        return not self.is_forward and (has_age or self.has_epochs or self.record == "extant")

    @property
    def is_pruned(self) -> bool:
        """Whether the complete tree is grown, and only the extant or the sampled tree is kept."""
        return self.record == "sampled" or (self.record == "extant" and self.is_forward)

    def obstacle(self) -> str | None:
        """In words, the first rate that is not per lineage or depends on more than time, if there is one."""
        from zombi_jax.rates.curves import smooth_modifiers
        from zombi_jax.rates.modifiers import OnTime
        from zombi_jax.rates.scope import Global

        odd = (
            f"{name} is {rate!r}"
            for name, rate in self.rates.items()
            if rate.scope is Global
            or len(rate.of_kind(OnTime) + smooth_modifiers(rate)) < len(rate.modifiers)
        )
        return next(odd, None)

    def completed(self) -> Self:
        from zombi_jax.inputs.checks import common_length

        common_length(self.numbers())
        self._check_stops()
        self._check_pulses()
        self._check_record()
        if self.n_extant is not None:
            self._check_exact_draw()
        return self

    def _check_stops(self) -> None:
        from zombi_jax.inputs.checks import check, first_failure, value_at

        stops = [name for name in ("n_extant", "until_extant", "total_time") if name in self.values]
        if not stops:
            raise ValueError("a stop rule is needed: total_time, until_extant or n_extant")
        name, tips = stops[0], self.values[stops[0]]
        if name == "n_extant" and "until_extant" in stops:
            raise ParameterError(
                "n_extant and until_extant contradict each other: n_extant gives a tree with exactly that "
                "many tips, and until_extant stops one when it first has so many lineages",
                name,
            )
        if self.max_age is not None and stops != ["n_extant"]:
            reason = f"max_age bounds the age that n_extant alone draws, so it cannot go with {stops[-1]}"
            raise ParameterError(reason, "max_age")
        if self.from_present and "until_extant" in stops:
            raise ParameterError(
                "times_from='present' needs total_time or n_extant: under until_extant, the present is not "
                "known while the tree grows",
                "times_from",
            )
        if name == "total_time":
            return
        if self.crown:
            check(name, tips, bounds.Bounds("at least 2 with start='crown'", lambda x: x >= 2))
        if self.min_extant is not None and (failure := first_failure(self.min_extant <= tips)):
            row, where = failure
            reason = f"min_extant={value_at(self.min_extant, row)} contradicts {name}={value_at(tips, row)}"
            raise ParameterError(reason + where, "min_extant", row)

    def _check_pulses(self) -> None:
        from zombi_jax.inputs.checks import first_failure, value_at

        for time, _ in self.pulses:
            if self.total_time is not None and (failure := first_failure(time < self.total_time)):
                row, where = failure
                raise ParameterError(
                    f"a mass extinction at time {value_at(time, row)} is not before total_time="
                    f"{value_at(self.total_time, row)}{where}; times count "
                    + ("back from the present" if self.from_present else "forward from the origin"),
                    "mass_extinctions",
                    row,
                )

    def _check_record(self) -> None:
        if self.record != "extant":
            return
        if "fossils" in self.values:
            reason = "an extant tree has no fossils, so they need record='complete' or 'sampled'"
            raise ParameterError(reason, "record")
        if (self.trace or self.scores) and self.is_dated:
            needs = "a trace needs" if self.trace else "scores need"
            reason = f"with n_extant, an extant tree takes no Gillespie steps, so {needs} record='complete'"
            raise ParameterError(reason, "record")

    def _check_exact_draw(self) -> None:
        import numpy as np

        from zombi_jax.inputs.checks import check

        if obstacle := self.obstacle():
            raise ParameterError(
                f"n_extant is exact only for per-lineage rates that depend on time alone, but {obstacle}; "
                f"{self._way_that_works()}",
                "n_extant",
            )
        if self.has_smooth_time and self.total_time is None:
            raise ParameterError(
                "with Exponential or a curve of time, the age of a tree of n_extant tips has no closed form, "
                "and so no exact draw; give total_time too, or use until_extant",
                "n_extant",
            )
        if self.total_time is None and self.max_age is None and not self.has_epochs:
            check("birth", self.birth.base, bounds.Bounds("above 0 with n_extant", lambda x: x > 0))
        if self.is_dated:
            with np.errstate(over="ignore"):
                self._check_reach(self.values["n_extant"])

    def _way_that_works(self) -> str:
        """What to use in place of `n_extant`."""
        if self.total_time is None:
            return "until_extant stops any model when it first has that many lineages"
        return (
            "for any model, simulate with total_time alone and keep the trees of that size, as "
            "inference.simulate does with a condition. until_extant stops at a size, whatever the age"
        )

    def _check_reach(self, tips: np.ndarray) -> None:
        """Refuse a number of tips that has no chance, and a prior under which the age has no distribution."""
        from zombi_jax.inputs.checks import first_failure, value_at
        from zombi_jax.inputs.traced import namespace
        from zombi_jax.rates.epochs import Skyline

        skyline = Skyline.of(self.birth, self.death, self.pulses, slice(None))
        xp, latest = namespace(*skyline), self.values.get("total_time", self.max_age)
        is_fatal = skyline.pulses == 1
        # An age that is drawn falls short of the first pulse that kills all.
        is_open = (xp.cumsum(is_fatal, axis=1) == is_fatal) & (skyline.starts < skyline.ends)
        if latest is not None:
            is_open = is_open & (skyline.starts < latest.reshape(-1, 1))
        has_births = (is_open & (skyline.birth > 0)).any(axis=1)
        is_still = (is_open & (skyline.ends == xp.inf) & (skyline.birth + skyline.death == 0)).any(axis=1)
        rates = (skyline.birth + skyline.death).max(axis=1) * (1 if latest is None else latest)
        # The closed forms put a tiny net rate in place of 0, which is harmless only over shorter times.
        pace = skyline.birth + skyline.death if self.total_time is None else skyline.birth - skyline.death
        ends = skyline.ends if latest is None else xp.minimum(skyline.ends, latest.reshape(-1, 1))
        is_slow = (is_open & (abs(pace) < 1 / _LONGEST) & (ends > _LONGEST)).any(axis=1)
        tests = {
            "a mass extinction kills every lineage": ~is_fatal.any(axis=1) | (self.total_time is None),
            "the rates overflow; lower birth and death": rates < xp.inf,
            "birth is 0 for as long as the tree can live": has_births | (tips <= 1 + self.crown),
            "birth and death are 0 in the last epoch, so that no age is too great; give max_age": ~is_still
            | (latest is not None),
            f"its times may pass {_LONGEST:g}, too long for these rates; use a larger unit of time": ~is_slow,
        }
        is_shared = not any(x.ndim for x in self.numbers().values())
        for cause, holds in tests.items():
            if failure := first_failure(holds[0] if is_shared else holds):
                row, where = failure
                reason = f"n_extant={value_at(tips, row)} cannot be met{where}: {cause}"
                raise ParameterError(reason, "n_extant", None if is_shared else row)
