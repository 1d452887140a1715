"""Ready models, each in the parameters of its literature.

Any number may be an array with a value for each replicate, and a rate may be multiplied by `OnTime`. A rate
or an `r0` also takes `Exponential` and a curve of time, which a period or a chance does not. A keyword
"by type" takes one value for all types, or a dict with one for each.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from inspect import signature
from typing import Any, ParamSpec, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from zombi_jax.errors import LengthError, nearest
from zombi_jax.execution import whole_number
from zombi_jax.gillespie.dynamics import OF_TIME, scheduled_rate, timed_rate
from zombi_jax.gillespie.reactions import parse_reaction
from zombi_jax.inputs import bounds
from zombi_jax.inputs.checks import check, checked, common_length
from zombi_jax.lineages.network import LineageModel
from zombi_jax.models import Lineages
from zombi_jax.rates.modifiers import OnTime
from zombi_jax.rates.rate import Rate, RateLike, RatesLike
from zombi_jax.rates.switching import Switching
from zombi_jax.rates.table import table_for

_Rates: TypeAlias = dict[str, Rate]  # by reaction
_Arguments = ParamSpec("_Arguments")
_HOSTS = bounds.whole_between(1, 10**15)


def _naming_lengths(make: Callable[_Arguments, LineageModel]) -> Callable[_Arguments, LineageModel]:
    """Make an error about arrays of unequal length name the arguments, and not the rates made from them."""

    @wraps(make)
    def model(*args: _Arguments.args, **keywords: _Arguments.kwargs) -> LineageModel:
        try:
            return make(*args, **keywords)
        except LengthError:
            given = signature(make).bind(*args, **keywords).arguments.items()
            arrays = {name: np.asarray(x) for name, x in given if isinstance(x, np.ndarray | list)}
            common_length({name: x for name, x in arrays.items() if x.ndim == 1 and name != "types"})
            raise

    return model


def _rate(
    name: str,
    value: RateLike,
    rule: bounds.Bounds = bounds.NON_NEGATIVE,
    function: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Rate:
    """Check an argument that may have a schedule, and give it, or a function of it, as a rate."""
    if function is None and rule is bounds.NON_NEGATIVE:
        rate = timed_rate(name, value)
        return Rate(check(name, rate.base, rule), None, rate.modifiers)
    rate = scheduled_rate(name, value)
    if len(schedules := rate.of_kind(OnTime)) > 1:
        raise ValueError(f"{name} takes one schedule at most")

    def of(values: np.ndarray) -> np.ndarray:
        found = (function or abs)(check(name, values, rule))
        return np.asarray(found) if isinstance(found, np.generic) else found

    if not schedules:
        return Rate(of(rate.base))
    steps = zip(schedules[0].times, schedules[0].factors, strict=True)
    return Rate(np.ones(()), None, (OnTime([(time, of(rate.base * x)) for time, x in steps]),))


def _per(name: str, period: RateLike) -> Rate:
    """The rate at which something ends that lasts for this period on average."""
    return _rate(name, period, bounds.POSITIVE, lambda x: 1 / x)


def _shares(name: str, chance: RateLike) -> tuple[Rate, Rate]:
    """A chance and its complement."""
    return _rate(name, chance, bounds.FRACTION), _rate(name, chance, bounds.FRACTION, lambda x: 1 - x)


def _sampled(name: str, rate: Rate, removal: RateLike) -> _Rates:
    """The reactions by which a type is sampled at a rate, and then removed with some chance."""
    removed, kept = _shares("removal", removal)
    reactions = {f"{name} -> sample": rate * removed, f"{name} -> {name} + sample": rate * kept}
    # One that never happens would only cost time.
    is_plain = isinstance(removal, int | float) and removal in (0, 1)
    return dict([list(reactions.items())[removal == 0]]) if is_plain else reactions


def _removed(name: str, product: str, rate: Rate, sampled: RateLike) -> _Rates:
    """The reactions by which a type is removed at a rate, and is sampled then with some chance."""
    seen, unseen = _shares("sampling_probability", sampled)
    both = "sample" if product == "0" else f"{product} + sample"
    return {f"{name} -> {product}": rate * unseen, f"{name} -> {both}": rate * seen}


def _types(types: Sequence[str]) -> list[str]:
    names = list(Lineages.parameters()["types"].kind.checked("types", types))
    if odd := [name for name in names if not name.isidentifier()]:
        raise ValueError(
            f"a type must be a name of letters, digits and _ that starts with a letter, not {odd[0]!r}"
        )
    return names


def _by_key(name: str, value: RatesLike) -> dict[Any, Rate]:
    """The rates of a dict, each with the modifiers of the whole. One rate for all has the key None."""
    table = table_for(name, value, (), OF_TIME)
    if table.matrix is not None:
        raise TypeError(f"{name} must be a rate or a dict of rates, not a matrix")
    return {key: rate * table.common for key, rate in table.entries.items()} or {None: table.common}


def _by_type(name: str, value: RatesLike, types: list[str]) -> _Rates:
    """The rate of each type. One that a dict leaves out has none."""
    if None in (rates := _by_key(name, value)):
        return dict.fromkeys(types, rates[None])
    if odd := [key for key in rates if key not in types]:
        raise ValueError(f"in {name}, {nearest(str(odd[0]), types, 'type')}")
    return rates


def _by_pair(name: str, value: RatesLike, types: list[str]) -> dict[tuple[str, str], Rate]:
    """The rates between types, given as for the `switch` of a discrete trait."""
    if isinstance(value, int | float) and value == 0:
        return {}
    table_for(name, value, (), OF_TIME)
    return {
        (types[i], types[j]): rate
        for (i, j), rate in Switching(types, value, None, None, name).pairs().items()
    }


def _one_way(pattern: str, rates: Mapping[Any, Rate]) -> _Rates:
    """Rates by type or by pair of types as reactions, whose equations have those in place of {0} and {1}."""
    return {pattern.format(*(key if isinstance(key, tuple) else [key])): x for key, x in rates.items()}


@_naming_lengths
def birth_death(
    birth: RateLike, death: RateLike, sampling_rate: RateLike, removal: RateLike = 1.0
) -> LineageModel:
    """The serially sampled birth-death model, with the one type X (Stadler 2010; Gavryushkina et al. 2014).

    Args:
        birth, death, sampling_rate: The rates λ, μ and ψ for each lineage.
        removal: The chance r that a lineage ends when it is sampled. Below 1 there are sampled ancestors.
    """
    rates = {"X -> 2 X": _rate("birth", birth), "X -> 0": _rate("death", death)}
    return LineageModel(
        rates | _sampled("X", _rate("sampling_rate", sampling_rate), removal), {"X": 1}, ["X"]
    )


@_naming_lengths
def fbd(birth: RateLike, death: RateLike, fossils: RateLike, sampling: ArrayLike = 1.0) -> LineageModel:
    """The fossilised birth-death model, with the one type X (Heath, Huelsenbeck and Stadler 2014).

    Args:
        birth, death, fossils: The rates λ, μ and ψ for each lineage.
        sampling: The chance rho that a lineage alive at the present is sampled.
    """
    rates = birth_death(birth, death, _rate("fossils", fossils), 0).rates
    return LineageModel(rates, {"X": 1}, ["X"], sampling=sampling)


@_naming_lengths
def bdsky(
    r0: RateLike, become_uninfectious: RateLike, sampling_proportion: RateLike, removal: ArrayLike = 1.0
) -> LineageModel:
    """The birth-death skyline, with the one type X (Stadler et al. 2013). The first three take schedules.

    Args:
        r0: The reproductive number, λ / δ.
        become_uninfectious: The rate δ = μ + rψ.
        sampling_proportion: The share s = ψ / (μ + ψ).
        removal: The chance r that a host stops being infectious when it is sampled.
    """
    rate = _rate("become_uninfectious", become_uninfectious)
    chance = checked("removal", removal, bounds.FRACTION)
    proportion = scheduled_rate("sampling_proportion", sampling_proportion)
    common_length(proportion.numbers("sampling_proportion") | {"removal": chance})
    rule = bounds.Bounds(
        "from 0 to 1, and below 1 if removal is 0", lambda s: bounds.FRACTION.holds(s) & (s - chance < 1)
    )
    death, sampling = (
        rate * _rate("sampling_proportion", sampling_proportion, rule, share)
        for share in (lambda s: (1 - s) / (1 - s + chance * s), lambda s: s / (1 - s + chance * s))
    )
    return birth_death(_rate("r0", r0) * rate, death, sampling, removal)


@_naming_lengths
def bd(r0: RateLike, infectious_period: RateLike, sampling_probability: RateLike) -> LineageModel:
    """PhyloDeep's birth-death model of an epidemic, with the one type I (Voznica et al. 2022).

    Args:
        r0: The basic reproduction number.
        infectious_period: The mean time until a host is removed.
        sampling_probability: The chance that it is sampled then.
    """
    rate = _per("infectious_period", infectious_period)
    reactions = {"I -> 2 I": _rate("r0", r0) * rate} | _removed("I", "0", rate, sampling_probability)
    return LineageModel(reactions, {"I": 1}, ["I"])


@_naming_lengths
def bdei(
    r0: RateLike, infectious_period: RateLike, incubation_period: RateLike, sampling_probability: RateLike
) -> LineageModel:
    """The birth-death model with exposed (E) and infectious (I) hosts (Stadler et al. 2014). It starts in I.

    Args:
        r0, infectious_period, sampling_probability: As for `bd`. Only infectious hosts are removed.
        incubation_period: The mean time until an exposed host is infectious.
    """
    rate = _per("infectious_period", infectious_period)
    reactions = {"I -> I + E": _rate("r0", r0) * rate, "E -> I": _per("incubation_period", incubation_period)}
    return LineageModel(reactions | _removed("I", "0", rate, sampling_probability), {"I": 1}, ["E", "I"])


@_naming_lengths
def bdss(
    r0: RateLike,
    infectious_period: RateLike,
    superspreading_ratio: ArrayLike,
    superspreading_fraction: ArrayLike,
    sampling_probability: RateLike,
) -> LineageModel:
    """The birth-death model with normal hosts (N) and superspreaders (S) (Stadler and Bonhoeffer 2013).

    The types are hidden: all samples show the state I.

    Args:
        r0, infectious_period, sampling_probability: As for `bd`. `r0` is the mean over both types.
        superspreading_ratio: How many times as fast a superspreader transmits.
        superspreading_fraction: The chance that a new host is a superspreader, the first one included.
    """
    ratio = checked("superspreading_ratio", superspreading_ratio, bounds.POSITIVE)
    fraction = checked("superspreading_fraction", superspreading_fraction, bounds.FRACTION)
    common_length({"superspreading_ratio": ratio, "superspreading_fraction": fraction})
    rate, chances = _per("infectious_period", infectious_period), {"N": 1 - fraction, "S": fraction}
    normal = _rate("r0", r0) * rate * (1 / (1 - fraction + ratio * fraction))
    reactions = {
        f"{donor} -> {donor} + {recipient}": transmission * chance
        for donor, transmission in (("N", normal), ("S", normal * ratio))
        for recipient, chance in chances.items()
    }
    for name in chances:
        reactions |= _removed(name, "0", rate, sampling_probability)
    return LineageModel(reactions, {}, {"N": "I", "S": "I"}, chances)


@_naming_lengths
def bdmm(
    types: Sequence[str],
    birth: RatesLike,
    death: RatesLike,
    sampling_rate: RatesLike,
    migration: RatesLike = 0.0,
    birth_among: RatesLike = 0.0,
    removal: RatesLike = 1.0,
) -> LineageModel:
    """The birth-death model with migration between types (Kühnert et al. 2016). The first type is uniform.

    Args:
        types: The names of the types, such as demes.
        birth, death, sampling_rate, removal: As for `birth_death`, by type.
            A type that a dict leaves out has 0.
        migration: The rates at which lineages change type: one for all pairs, a dict such as {"a->b": 0.1},
            or a matrix whose rows are the types that are left.
        birth_among: In the same form, the rates at which a lineage gives birth to one of another type.
    """
    names = _types(types)
    reactions = _one_way("{0} -> 2 {0}", _by_type("birth", birth, names))
    reactions |= _one_way("{0} -> {0} + {1}", _by_pair("birth_among", birth_among, names))
    reactions |= _one_way("{0} -> {1}", _by_pair("migration", migration, names))
    reactions |= _one_way("{0} -> 0", _by_type("death", death, names))
    removals = (
        dict.fromkeys(names, removal)
        if isinstance(removal, int | float)
        else _by_type("removal", removal, names)
    )
    for name, rate in _by_type("sampling_rate", sampling_rate, names).items():
        reactions |= _sampled(name, rate, removals.get(name, 0))
    return LineageModel(reactions, {}, names, dict.fromkeys(names, 1 / len(names)))


@_naming_lengths
def classe(
    types: Sequence[str],
    birth: RatesLike,
    death: RatesLike = 0.0,
    switch: RatesLike = 0.0,
    sampling: ArrayLike | Mapping[str, ArrayLike] = 1.0,
) -> LineageModel:
    """The ClaSSE model, whose states may change at speciation (Goldberg and Igić 2012). The first is uniform.

    Args:
        types: The names of the states.
        birth: A dict from each kind of speciation, such as "a -> a + b", to its rate. Each unordered pair of
            daughters is given once.
            A key that is a state, or one rate for all, is a speciation without change.
        death: The extinction rate, by type.
        switch: The rates of change along a branch, as `migration` is given to `bdmm`.
        sampling: The chance that a lineage alive at the present is sampled, by type.
    """
    names, births, seen = _types(types), _by_key("birth", birth), set()
    reactions = {}
    for key, rate in (dict.fromkeys(names, births[None]) if None in births else births).items():
        equation = f"{key} -> 2 {key}" if key in names else key
        if "->" not in str(equation):
            raise ValueError(f"in birth, {nearest(str(key), names, 'type')}")
        sides = [tuple(sorted(side.elements())) for side in parse_reaction(equation)]
        if list(map(len, sides)) != [1, 2] or not set(names).issuperset(sides[0] + sides[1]):
            raise ValueError(f"birth has {key!r}, but a speciation leads from one of the types to two")
        if tuple(sides) in seen:
            raise ValueError(f"birth has {key!r} twice; the order of the daughters does not count")
        seen.add(tuple(sides))
        reactions[equation] = rate
    reactions |= _one_way("{0} -> {1}", _by_pair("switch", switch, names))
    reactions |= _one_way(
        "{0} -> 0", dict.fromkeys(names, _rate("death", 0)) | _by_type("death", death, names)
    )
    return LineageModel(reactions, {}, names, dict.fromkeys(names, 1 / len(names)), sampling)


@_naming_lengths
def geosse(
    s_a: RateLike,
    s_b: RateLike,
    s_ab: RateLike,
    x_a: RateLike,
    x_b: RateLike,
    d_a: RateLike,
    d_b: RateLike,
    sampling: ArrayLike | Mapping[str, ArrayLike] = 1.0,
) -> LineageModel:
    """The GeoSSE model of ranges in two areas (Goldberg, Lancaster and Ree 2011).

    Its types are A, B and AB, and it starts in AB.

    Args:
        s_a, s_b: The rates of speciation within each area.
        s_ab: The rate at which a widespread species splits between the areas.
        x_a, x_b: The rates of extinction in each area.
        d_a, d_b: The rates of dispersal from each area to the other.
        sampling: The chance that a lineage alive at the present is sampled, by type.
    """
    reactions = {"AB -> A + B": _rate("s_ab", s_ab)}
    for area, other, *given in ("A", "B", s_a, x_a, d_a), ("B", "A", s_b, x_b, d_b):
        birth, death, dispersal = (_rate(f"{x}_{area.lower()}", y) for x, y in zip("sxd", given, strict=True))
        reactions |= {f"{area} -> 2 {area}": birth, f"AB -> AB + {area}": birth}
        reactions |= {f"{area} -> 0": death, f"AB -> {other}": death, f"{area} -> AB": dispersal}
    return LineageModel(reactions, {"AB": 1}, ["A", "B", "AB"], sampling=sampling)


@_naming_lengths
def hisse(
    birth: RatesLike,
    death: RatesLike,
    switch: RatesLike,
    hidden: int = 2,
    sampling: ArrayLike | Mapping[Any, ArrayLike] = 1.0,
) -> LineageModel:
    """The HiSSE model of a binary state and a hidden one (Beaulieu and O'Meara 2016).

    Its types are A0, A1, B0, B1 and so on, of which samples show only the digit. The first is uniform.

    Args:
        birth, death: The rates of speciation and extinction, by type.
        switch: As for `classe`. One rate for all changes the shown state or the hidden one, but never both.
        hidden: The number of hidden states, from 1 to 26.
        sampling: The chance that a lineage alive at the present is sampled, by type or by the state shown.
    """
    letters = [chr(ord("A") + index) for index in range(whole_number("hidden", hidden, 1, 26))]
    types = {f"{letter}{state}": state for letter in letters for state in (0, 1)}
    table = table_for("switch", switch, (), OF_TIME)
    if table.matrix is None and not table.entries:
        switch = {(x, y): table.common for x in types for y in types if (x[0] == y[0]) != (x[1] == y[1])}
    plain = classe(list(types), _by_type("birth", birth, list(types)), death, switch)
    return LineageModel(plain.rates, {}, types, plain.defaults["first_type"], sampling)


def _in_hosts(
    hosts: ArrayLike, infected: str, r0: RateLike, period: RateLike, sampled: RateLike
) -> tuple[_Rates, dict[str, ArrayLike]]:
    """The transmission and removal in a closed population, and its start."""
    size, rate = checked("hosts", hosts, _HOSTS), _per("infectious_period", period)
    transmission = {f"S + I -> {infected}": _rate("r0", r0) * rate * (1 / size)}
    return transmission | _removed("I", "R", rate, sampled), {"S": size - 1, "I": 1}


@_naming_lengths
def sir(
    hosts: ArrayLike, r0: RateLike, infectious_period: RateLike, sampling_probability: RateLike
) -> LineageModel:
    """An SIR epidemic in a closed population, with the one type I (Kühnert et al. 2014).

    Args:
        hosts: The size of the population. One host is infectious at first, and all others are susceptible.
        r0, infectious_period, sampling_probability: As for `bd`.
            Transmission falls with the susceptible share.
    """
    return LineageModel(*_in_hosts(hosts, "2 I", r0, infectious_period, sampling_probability), ["I"])


@_naming_lengths
def seir(
    hosts: ArrayLike,
    r0: RateLike,
    infectious_period: RateLike,
    incubation_period: RateLike,
    sampling_probability: RateLike,
) -> LineageModel:
    """An SEIR epidemic in a closed population, with the types E and I.

    Args:
        hosts, r0, infectious_period, sampling_probability: As for `sir`.
        incubation_period: The mean time until an exposed host is infectious.
    """
    reactions, start = _in_hosts(hosts, "E + I", r0, infectious_period, sampling_probability)
    return LineageModel(
        reactions | {"E -> I": _per("incubation_period", incubation_period)}, start, ["E", "I"]
    )


# The calls that flags and model files may make.
MODEL_CALLS = {
    call.__name__: call
    for call in (birth_death, fbd, bdsky, bd, bdei, bdss, bdmm, classe, geosse, hisse, sir, seir)
}
