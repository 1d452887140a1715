"""Which levels a model file has, and which keys each may have."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from zombi_jax import genomes, joint, sequences, species, traits
from zombi_jax.inputs import whole_count
from zombi_jax.results.recipe import LIMITS
from zombi_jax.study.keeping import read_keep
from zombi_jax.study.parameters import check_name
from zombi_jax.study.source import Place, Source, nearest
from zombi_jax.study.stages import Stage

LEVELS = "species", "joint", "traits", "genomes", "sequences"
ROOTS = LEVELS[:2]
_OF_STUDY = {
    "trees",
    "genomes_or_trees",
    "seed",
    "replicates",
    "trace",
    "on_limit",
    "out",
    "overwrite",
    "execution",
}
_CHOICES: dict[str, dict[str, tuple[str, ...]]] = {
    "record": {"traits": ("history", "nodes"), "genomes": ("history", "counts")},
    "resolution": {"genomes": ("family", "ordered")},
    "start": dict.fromkeys(ROOTS, ("stem", "crown")),
    "on": {"sequences": ("genomes", "species", "joint")},
}


def _simulate_joint(
    *, states: Any, switch: Any, trait_start: Any = None, at_speciation: Any = None, **others: Any
) -> Any:
    trait = traits.discrete(states=states, switch=switch, start=trait_start, at_speciation=at_speciation)
    return joint.simulate_joint(trait=trait, **others)


def _keywords(*functions: Callable[..., Any]) -> dict[str, bool]:
    """Those that a file may give, and whether it must."""
    every = (each for function in functions for each in inspect.signature(function).parameters.values())
    return {x.name: x.default is x.empty for x in every if x.name not in {*_OF_STUDY, "trait", "others"}}


def _function(level: str, table: dict[str, Any]) -> tuple[Callable[..., Any] | None, dict[str, bool]]:
    """The call that a table stands for, and its keys."""
    if level == "species" and "tree" in table:
        return None, {"tree": True, "ragged": False}
    if level == "joint":
        return _simulate_joint, _keywords(joint.simulate_joint, _simulate_joint)
    functions: dict[str, Callable[..., Any]] = {
        "species": species.simulate_species_tree,
        "traits": traits.simulate_continuous,
        "genomes": genomes.simulate_genomes_family,
        "sequences": sequences.simulate_sequences,
    }
    function = functions[level]
    if level == "traits" and table.keys() & {"states", "switch", "liability", "threshold"}:
        function = traits.simulate_discrete
    if level == "genomes" and table.get("resolution") == "ordered":
        function = genomes.simulate_genomes_ordered
    return function, _keywords(function)


def _stage(source: Source, place: Place, levels: list[str]) -> Stage:
    level, table = place[0], source.table(*place)
    for key, choices in _CHOICES.items():
        if level in choices and table.get(key, choices[level][0]) not in choices[level]:
            with source.at(*place, key):
                raise ValueError(nearest(str(table[key]), choices[level], "value"))
    function, keys = _function(level, table)
    if level == "genomes" and (
        odd := [x for x in table if x in _keywords(genomes.simulate_genomes_ordered).keys() - keys]
    ):
        raise ValueError(f'{source.where((*place, odd[0]))}: it needs resolution = "ordered"')
    own = {"species": ["tree"], "genomes": ["resolution"], "sequences": ["on"]}.get(level, [])
    source.table(*place, keys=dict.fromkeys([*keys, *own, "keep"]))
    if missing := [key for key, is_needed in keys.items() if is_needed and key not in table]:
        raise ValueError(f"{source.where(place)}: it needs {missing[0]}")
    on = table.get("on", "genomes" if level == "sequences" and "genomes" in levels else levels[0])
    if on not in levels:
        raise ValueError(f"{source.where((*place, 'on'))}: the file has no [{on}]")
    with source.at(*place, keys=LIMITS):
        limits = {key: whole_count(key, table[key], 2**62) for key in LIMITS if key in table}
    with source.at(*place, "keep"):
        keep = read_keep(level, table.get("keep", ["history"]), source)
    entries = {key: value for key, value in table.items() if key in keys} | limits
    return Stage(place[-1], level, place, function, list(keys), entries, None if level in ROOTS else on, keep)


def read_stages(source: Source) -> dict[str, Stage]:
    """All levels by name. The first gives the trees."""
    levels = [level for level in LEVELS if level in source.content]
    if sum(level in ROOTS for level in levels) != 1:
        raise ValueError(
            f'{source.path} needs [species] or [joint]. A tree file goes under [species] as tree = "FILE"'
        )
    places: list[Place] = []
    for level in levels:
        table, keys = source.table(level), _keywords(traits.simulate_continuous, traits.simulate_discrete)
        is_named = level == "traits" and table and all(isinstance(x, dict) for x in table.values())
        names = list(table) if is_named and not table.keys() & keys else []
        for name in names:
            with source.at(level, name):
                check_name(name, (*LEVELS, "trait"))
        places += [(level, name) for name in names] or [(level,)]
    stages = map(partial(_stage, source, levels=levels), places)
    return {stage.name: stage for stage in stages}
