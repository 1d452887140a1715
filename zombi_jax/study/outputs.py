"""Reads the key `keep` of a level, and computes what it asks for: statistics, encodings and event counts."""

import ast
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import PyTree

from zombi_jax import encode, species, stats
from zombi_jax.encode.vectors import SeedLike
from zombi_jax.errors import nearest
from zombi_jax.inputs.traced import namespace
from zombi_jax.models.fields import TIME_COURSE, TREE_LEVELS
from zombi_jax.stats.summarize import names_for
from zombi_jax.study.expressions import ExpressionReader, Value, parsed
from zombi_jax.study.model_file import ModelFile, TomlValue

# The name of each level's result class, by which `stats` lists its statistics.
_KINDS = {
    "species": "SpeciesTrees",
    "joint": "JointRuns",
    "lineages": "SampledTrees",
    "traits": "Traits",
    "genomes": "Genomes",
    "coalescent": "Coalescents",
    "sequences": "Sequences",
}
_PHYLODEEP = "phylodeep_cblv", "phylodeep_statistics"
_ENCODINGS = {name: getattr(encode, name) for name in ("cblv", "cdv", *_PHYLODEEP)}
_CHANCE = "sampling_probability"  # the one option that may be a parameter, and is then kept as its name
_HISTORY, _EVENTS = "history", "event_counts"
_STATES = "final_state", "states"  # the attributes of the runs of a network or a chain that may be kept


@dataclass(frozen=True)
class KeptOutputs:
    """What a study keeps of one level.

    Attributes:
        history: Whether the level's whole result is stored, in a folder of its own.
        groups: What goes into the summary, as pairs of names and options. Statistics with the same options
            are in one group, so that one call computes them all.
        time_course: Whether the time course of a network or a chain is stored, in a folder of its own.
    """

    history: bool
    groups: list[tuple[list[str], dict[str, Value]]]
    time_course: bool = False

    @property
    def needs_times(self) -> bool:
        """Whether it has anything that is made from the states of a network or a chain at recorded times."""
        return self.time_course or any(names == ["states"] for names, _ in self.groups)

    @property
    def has_event_counts(self) -> bool:
        """Whether the numbers of events go into the summary."""
        return any(names == [_EVENTS] for names, _ in self.groups)

    def has_option(self, *options: str) -> bool:
        """Whether any statistic or encoding is given one of these options, and not as False."""
        return any(np.any(given.get(name)) for _, given in self.groups for name in options)

    @property
    def parameters(self) -> set[str]:
        """The names of the study's parameters that its options use."""
        return {x for _, given in self.groups if isinstance(x := given.get(_CHANCE), str)}

    def arrays(
        self,
        result: Any,
        parameters: Mapping[str, Value],
        seed_for: Callable[[int | None], SeedLike],
        on_limit: str,
        event_counts: Callable[[], dict[str, PyTree]] | None = None,
        known: dict[str, Value] | None = None,
        max_tips: int | None = None,
    ) -> tuple[dict[str, PyTree], PyTree]:
        """Compute the summary's arrays from the level's result, which is an ensemble or comes from `pure`.

        Args:
            parameters: The values of the study's parameters in these replicates.
            seed_for: Gives the `seed` of an encoding, from that among its options if there is one.
            event_counts: Gives the result's numbers of events, if it does not have them itself.
            known: The options that an ensemble does not need, since it knows them.
            max_tips: That option of the statistics of trees and traits in fixed shapes.

        Returns:
            The arrays by name, and the status of each row. A tree that is too large for an encoding is
                flagged there too.
        """
        arrays, status = dict[str, PyTree](), result.status
        for names, given in self.groups:
            options = (known or {}) | given
            if names[0] in _PHYLODEEP:
                limit = {"on_limit": on_limit} if names[0] == "phylodeep_cblv" else {"max_tips": max_tips}
                if isinstance(chance := given[_CHANCE], str) and chance not in parameters:
                    raise ValueError(nearest(chance, parameters, "parameter"))
                own = {_CHANCE: parameters[chance]} if isinstance(chance, str) else {}
                made = _ENCODINGS[names[0]](result, **limit | given | own)
                arrays |= {names[0]: made.values, f"{names[0]}.scale": made.scale}
                status = namespace(status).where(status, status, made.status)
            elif names[0] in _ENCODINGS:
                options = {"on_limit": on_limit} | options | {"seed": seed_for(options.get("seed"))}
                encoding = _ENCODINGS[names[0]](result, **options)
                arrays |= {names[0]: encoding.values, f"{names[0]}.mask": encoding.mask}
                status = namespace(status).where(status, status, encoding.status)
            elif names == [_EVENTS]:
                arrays |= event_counts() if event_counts else result.event_counts
            elif names[0] in _STATES:
                arrays |= _state_arrays(names[0], result)
            else:
                arrays |= stats.summarize(
                    result, names, **options | ({"max_tips": max_tips} if max_tips else {})
                )
        return arrays, status


def _state_arrays(name: str, runs: Any) -> dict[str, np.ndarray]:
    """An attribute of some runs that holds states, with an array for each species if it has any."""
    states = getattr(runs, name)
    return {f"{name}.{key}": x for key, x in states.items()} if isinstance(states, dict) else {name: states}


def _item(text: TomlValue, known: list[str], file: ModelFile) -> tuple[str, str, dict[str, Value]]:
    """Read an item of `keep`, such as "ltt(ltt_ages=[1])": its name, and its options as text and values."""
    call = parsed(text)
    name = ast.unparse(call.func) if isinstance(call, ast.Call) else str(text).strip()
    if name not in known:
        raise ValueError(nearest(name, known, "statistic or encoding"))
    chances = [x.value for x in getattr(call, "keywords", ()) if x.arg == _CHANCE]
    if name in _PHYLODEEP and not chances:
        raise ValueError(f"{name} needs a number or a parameter, as in {name}({_CHANCE}=0.3)")
    if not isinstance(call, ast.Call):
        return name, "", {}
    if call.args or name in (_HISTORY, _EVENTS, TIME_COURSE, *_STATES):
        raise ValueError(f"in {text!r:.80}, write each option as name=value, if {name} has any")
    named = {x.id: x.id for x in chances if isinstance(x, ast.Name)}
    options = ExpressionReader(named, {name: lambda **options: options}).entry(text)
    if name in _ENCODINGS:
        offered = list(inspect.signature(_ENCODINGS[name]).parameters)[1:]
        if odd := [key for key in options if key not in offered]:
            raise ValueError(nearest(odd[0], offered, "option"))
    if "reference" in options:
        options["reference"] = species.read_trees(file.path_of(options["reference"]))
    return name, ", ".join(sorted(map(ast.unparse, call.keywords))), options


def read_keep(level: str, items: TomlValue, file: ModelFile, with_genes: bool) -> KeptOutputs:
    """Read the value of a level's key `keep`. `with_genes` tells if it is a joint run that has genomes."""
    if not isinstance(items, list | str):
        raise TypeError(f'it must be a list such as ["history", "gamma"], not {items!r:.80}')
    known = [_HISTORY, *[_EVENTS] * (level != "sequences")]
    known += (TIME_COURSE, *_STATES) if level == "gillespie" else names_for(_KINDS[level])
    known += names_for(_KINDS["genomes"]) if with_genes else ()
    known += _ENCODINGS if level in (*TREE_LEVELS, "traits") else ()
    groups: dict[str, tuple[list[str], dict[str, Value]]] = {}
    for item in [items] if isinstance(items, str) else items:
        name, text, options = _item(item, known, file)
        if any(name in names for names, _ in groups.values()):
            raise ValueError(f"it has {name} twice")
        key = name if name in (_HISTORY, _EVENTS, TIME_COURSE, *_STATES, *_ENCODINGS) else f"({text})"
        groups.setdefault(key, ([], options))[0].append(name)
    history, time_course = (groups.pop(name, None) is not None for name in (_HISTORY, TIME_COURSE))
    return KeptOutputs(history, list(groups.values()), time_course)
