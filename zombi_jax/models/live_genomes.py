"""What gene content offers to the rates of a joint run, and the trait that may evolve together with it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from zombi_jax.errors import ParameterError
from zombi_jax.models.fields import ParameterSpec
from zombi_jax.models.joint import DISCRETE_ENTRIES, MAX_JOINT_STATES, trait_entries, with_trait
from zombi_jax.models.kinds import Checked, Kind
from zombi_jax.models.traits import UNNAMED, DiscreteTrait

if TYPE_CHECKING:
    import numpy as np

    from zombi_jax.rates.live import LiveDriver
    from zombi_jax.rates.switching import Switching

# How the names of the live drivers begin, and the one that is the number of genes.
GENES, MODULE, COUNT = "genomes:", "genomes:module:", "genomes:count"
PRESENCE = "absent", "present"
# A model of gene families. Its class cannot be named here, since it is built from this module.
GenomeModel = Any


class GenomeTrait(Kind):
    """A discrete trait that evolves together with genomes, as `traits.discrete` makes it."""

    accepts = "Switching"

    def checked(self, name: str, value: object) -> Switching:
        from zombi_jax.rates.modifiers import OnTotalDiversity
        from zombi_jax.rates.switching import Switching

        if not isinstance(value, Switching):
            raise TypeError(f"with genomes, {name} must come from traits.discrete(...), not {value!r:.80}")
        if len(value.states) > MAX_JOINT_STATES:
            raise ValueError(
                f"a joint run takes at most {MAX_JOINT_STATES} states, not {len(value.states):,}"
            )
        if any(rate.of_kind(OnTotalDiversity) for rate in value.table.rates[1:]):
            raise ValueError("together with genomes, OnTotalDiversity must multiply all of switch")
        return value

    def numbers(self, name: str, value: Checked) -> dict[str, np.ndarray]:
        return value.numbers()


def optional_trait_entries() -> dict[str, ParameterSpec]:
    """The declarations of the entries that stand for the trait, none of which has to be given."""
    declared = trait_entries(DiscreteTrait, DISCRETE_ENTRIES)
    found = {name: replace(about, default=None) for name, about in declared.items()}
    help = "The states of a discrete trait that evolves together with the genomes, or their number."
    return found | {"states": replace(found["states"], help=help)}


def with_optional_trait(entries: Mapping[str, object]) -> dict[str, object]:
    """Some entries, with any that stand for a trait replaced by the `trait` itself."""
    from zombi_jax.rates.switching import discrete

    if not (given := [name for name in DISCRETE_ENTRIES if name in entries]):
        return dict(entries)
    if missing := [name for name in ("states", "switch") if name not in entries]:
        raise ParameterError(f"{given[0]} describes a trait, which also needs {missing[0]}", given[0])
    return with_trait(entries, DISCRETE_ENTRIES, discrete)


def watched_families(model: GenomeModel, names: Iterable[str]) -> dict[str, list[int]]:
    """For each of these names that is a family or a module of the model, the ids of its families.

    A family without a name is called by its id. It must be a founder.
    """
    from zombi_jax.inputs.traced import is_traced

    known = {GENES + name: [number] for name, number in model.family_ids.items()}
    known |= {MODULE + name: numbers for name, numbers in model.modules.items()}
    founders = 2**31 if is_traced(model.initial_families) else model.initial_families.min() + len(model.named)
    found = {}
    for name in (each for each in names if each.startswith(GENES) and each != COUNT):
        number = name.removeprefix(GENES)
        if name in known or (number.isdecimal() and len(number) < 10 and int(number) < founders):
            found[name] = known.get(name) or [int(number)]
    return found


def live_drivers(model: GenomeModel, read: Iterable[str]) -> list[LiveDriver]:
    """The live drivers of a model. Families without a name are listed only if they are among those `read`."""
    from zombi_jax.rates.live import LiveDriver

    offered = [*(GENES + x for x in model.family_ids), *(MODULE + x for x in model.modules), *read]
    drivers = [] if model.trait is None else [LiveDriver(UNNAMED, tuple(model.trait.states))]
    drivers.append(LiveDriver(COUNT, is_number=True))
    for name in watched_families(model, offered):
        drivers.append(LiveDriver(name, None if name.startswith(MODULE) else PRESENCE, is_number=True))
    return drivers


def named_drivers(rates: Mapping[str, Any]) -> list[str]:
    """The drivers that some rates and rules for recipients give by name."""
    sources = (getattr(each, "source", None) for rate in rates.values() for each in rate.modifiers)
    return list(dict.fromkeys(source for source in sources if isinstance(source, str)))


def check_links(model: GenomeModel) -> None:
    """Refuse a joint model of genomes whose rates read a driver that it lacks, or read one wrongly."""
    from zombi_jax.inputs.labels import some_names
    from zombi_jax.rates.live import links_of
    from zombi_jax.rates.pairs import DrivenByPair

    if (name := COUNT.removeprefix(GENES)) in model.family_ids:
        raise ParameterError(f"in a joint run {COUNT!r} is the number of genes; rename {name!r}", "families")
    drivers = live_drivers(model, named_drivers(model.rates))
    states = {each.name: each.states for each in drivers if each.states}
    for name, rate in model.rates.items():
        keyword = name.partition(".")[0]
        try:
            links_of(name, rate, drivers)
            for each in (x for x in rate.of_kind(DrivenByPair) if isinstance(x.source, str)):
                if each.source not in states:
                    known = some_names(list(states)) if states else "none"
                    raise ValueError(
                        f"Between needs a driver with states, not {each.source!r:.80}; this run has {known}"
                    )
                each.between.table(states[each.source], slice(0, 1))
        except ValueError as error:
            raise ParameterError(getattr(error, "reason", str(error)), keyword) from None
    if named_drivers({name: rate for name, rate in model.rates.items() if name == "wgd"}):
        raise ParameterError("WGDs are placed before the genomes evolve, so those cannot drive wgd", "wgd")
