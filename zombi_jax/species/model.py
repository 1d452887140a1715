"""The keywords of a species model, checked."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from zombi_jax import inputs
from zombi_jax.inputs import Ids, as_numbers, check, first_breach, show, value_at
from zombi_jax.rates import modifiers, scope
from zombi_jax.rates.rate import Rate, rate_for
from zombi_jax.traced import is_traced

SCOPES = (scope.PerLineage, scope.Global)
MODIFIERS = (modifiers.OnTime, modifiers.OnTotalDiversity, modifiers.FromParent, modifiers.ByLineage)
_RULES = {
    "total_time": inputs.POSITIVE,
    "n_extant": inputs.POSITIVE_COUNT,
    "until_extant": inputs.POSITIVE_COUNT,
    "min_extant": inputs.COUNT,
    "sampling": inputs.POSITIVE_FRACTION,
    "fossils": inputs.NON_NEGATIVE,
}


@dataclass(frozen=True)
class Model:
    """Each array has no axis, or one value per replicate.

    Attributes:
        rates: Birth and death, and in a joint run the switch.
        values: The other numeric keywords that were given.
        pulses: The time and the fraction lost of each mass extinction.
    """

    rates: dict[str, Rate]
    values: dict[str, np.ndarray]
    pulses: list[tuple[np.ndarray, np.ndarray]]
    crown: bool

    def numbers(self) -> dict[str, np.ndarray]:
        """Every number in the model, by name."""
        numbers: dict[str, np.ndarray] = {}
        for slot, rate in self.rates.items():
            numbers |= rate.numbers(slot)
        for index, (time, fraction) in enumerate(self.pulses):
            numbers |= {f"mass_extinctions.time{index}": time, f"mass_extinctions.fraction{index}": fraction}
        return numbers | self.values

    def text(self) -> dict[str, str]:
        """Each keyword in the text form."""
        text = {slot: repr(rate) for slot, rate in self.rates.items()}
        text |= {name: show(values) for name, values in self.values.items()}
        if self.pulses:
            text["mass_extinctions"] = f"[{', '.join(f'({show(t)}, {show(f)})' for t, f in self.pulses)}]"
        return text | {"start": "crown" if self.crown else "stem"}


def check_model(
    birth: Any,
    death: Any,
    start: str,
    mass_extinctions: Any,
    replicates: int | Ids | None,
    trait_numbers: dict[str, np.ndarray] | None = None,
    **values: Any,
) -> tuple[Model, Ids]:
    """The model and the replicate ids of a call. `values` are the keywords of `_RULES`.

    `trait_numbers` are those of the trait in a joint run, whose rates may have `DrivenBy`.
    """
    accepted = MODIFIERS if trait_numbers is None else (*MODIFIERS, modifiers.DrivenBy)
    if start not in ("stem", "crown"):
        raise ValueError(f"start must be 'stem' or 'crown', not {start!r}")
    pairs = () if mass_extinctions is None else mass_extinctions
    model = Model(
        {slot: rate_for(slot, rate, SCOPES, accepted) for slot, rate in (("birth", birth), ("death", death))},
        {name: as_numbers(name, value) for name, value in values.items() if value is not None},
        [
            (as_numbers("the time of a mass extinction", time), as_numbers("the fraction lost", fraction))
            for time, fraction in inputs.as_pairs("mass_extinctions", pairs, "time, fraction lost")
        ],
        start == "crown",
    )
    ids = inputs.replicate_ids(replicates, model.numbers() | (trait_numbers or {}))
    for slot, rate in model.rates.items():
        check(slot, rate.base, inputs.NON_NEGATIVE, ids)
    for name, numbers in model.values.items():
        check(name, numbers, _RULES[name], ids)
    _check_stops(model, ids)
    _check_pulses(model, ids)
    if "n_extant" in model.values:
        _check_exact_tips(model, ids)
    # These values do nothing, and the run is faster without them.
    for name, neutral in (("sampling", 1), ("fossils", 0)):
        given = model.values.get(name)
        if given is not None and not is_traced(given) and given.ndim == 0 and given == neutral:
            del model.values[name]
    return model, ids


def _check_stops(model: Model, ids: Ids) -> None:
    values = model.values
    stops = [name for name in ("n_extant", "until_extant", "total_time") if name in values]
    if not stops:
        raise ValueError("a stop rule is needed: total_time, until_extant or n_extant")
    if stops[0] == "n_extant" and len(stops) > 1:
        raise ValueError(
            f"n_extant and {stops[1]} contradict each other: n_extant draws the age of a tree with exactly "
            "that many tips. To stop at a size or a time, whichever comes first, give until_extant and "
            "total_time"
        )
    if stops[0] == "total_time":
        return
    name, tips = stops[0], values[stops[0]]
    if model.crown:
        check(name, tips, inputs.Rule("at least 2 with start='crown'", lambda x: x >= 2), ids)
    if "min_extant" in values and (breach := first_breach(values["min_extant"] <= tips, ids)):
        row, where = breach
        least = value_at(values["min_extant"], row)
        raise ValueError(f"min_extant={least} contradicts {name}={value_at(tips, row)}{where}")


def _check_pulses(model: Model, ids: Ids) -> None:
    end = model.values.get("total_time", np.array(np.inf))
    for time, fraction in model.pulses:
        check("the time of a mass extinction", time, inputs.POSITIVE, ids)
        check("the fraction lost in a mass extinction", fraction, inputs.FRACTION, ids)
        if breach := first_breach(time < end, ids):
            row, where = breach
            raise ValueError(
                f"a mass extinction at time {value_at(time, row)} is not before "
                f"total_time={value_at(end, row)}{where}; times count forward from the origin"
            )


def _check_exact_tips(model: Model, ids: Ids) -> None:
    obstacles = [
        f"{slot} is {rate!r}"
        for slot, rate in model.rates.items()
        if rate.modifiers or rate.scope is scope.Global
    ]
    if model.pulses:
        obstacles.append("there are mass extinctions")
    if obstacles:
        raise ValueError(
            f"n_extant is exact only for constant per-lineage rates, but {obstacles[0]}; "
            "until_extant stops any model when it first has that many lineages"
        )
    check("birth", model.rates["birth"].base, inputs.Rule("above 0 with n_extant", lambda x: x > 0), ids)
