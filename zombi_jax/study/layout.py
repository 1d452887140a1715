"""Which levels a model file has, and which keys each may have."""

from functools import partial

from zombi_jax.inputs import whole_count
from zombi_jax.models import MODELS, Model
from zombi_jax.models.fields import REQUIRED, VARIANT_KEYS, Parameter, model_for
from zombi_jax.models.kinds import Kind, Limit, Spelling
from zombi_jax.study.keeping import read_keep
from zombi_jax.study.parameters import check_name
from zombi_jax.study.source import Place, Source
from zombi_jax.study.stages import Stage

LEVELS = "species", "joint", "traits", "genomes", "sequences"
ROOTS = LEVELS[:2]
_WORD = Kind(spelling=Spelling.WORD)
# The keys of [species] when it names a file of trees.
_OF_TREE_FILE = {
    "tree": Parameter(REQUIRED, _WORD, "A Newick or NEXUS file."),
    "ragged": Parameter(None, _WORD, "As for `read_trees`."),
    "negative": Parameter(None, _WORD, "As for `read_trees`."),
}


def _keys_of(model: type[Model], table: dict[str, object]) -> dict[str, Parameter]:
    """The keys of a model in a file. A trait takes its name from its table."""
    return {key: about for key, about in model.entries(table).items() if key != "name"}


def _model(source: Source, place: Place) -> type[Model] | None:
    """The model that a table describes, or None if it names a file of trees."""
    level, table = place[0], source.table(*place)
    if level == "species" and "tree" in table:
        return None
    naming = VARIANT_KEYS.get(level, "")
    with source.at(*place, naming):
        model = model_for(level, table.get(naming), table)
    for key in table.keys() - model.entries().keys():
        if others := [variant for variant, other in MODELS[level].items() if key in other.entries()]:
            raise ValueError(f'{source.where((*place, key))}: it needs {naming} = "{others[0]}"')
    return model


def _stage(source: Source, place: Place, levels: list[str]) -> Stage:
    level, table, model = place[0], source.table(*place), _model(source, place)
    keys = _OF_TREE_FILE if model is None else _keys_of(model, table)
    own = {"species": "tree", "sequences": "on"} | VARIANT_KEYS
    source.table(*place, keys=dict.fromkeys([*keys, own.get(level, "keep"), "keep"]))
    if missing := [key for key, about in keys.items() if about.default is REQUIRED and key not in table]:
        raise ValueError(f"{source.where(place)}: it needs {missing[0]}")
    on = table.get("on", "genomes" if level == "sequences" and "genomes" in levels else levels[0])
    if on not in (*ROOTS, "genomes") or on not in levels:
        choices = " or ".join(f'"{each}"' for each in levels if each in (*ROOTS, "genomes"))
        raise ValueError(
            f"{source.where((*place, 'on'))}: it must be {choices}, since the file has no [{on}]"
        )
    entries = {key: value for key, value in table.items() if key in keys}
    for key in entries:
        if isinstance(keys[key].kind, Limit):
            with source.at(*place, key):
                entries[key] = whole_count(key, entries[key], 2**62)
    with source.at(*place, "keep"):
        keep = read_keep(level, table.get("keep", ["history"]), source)
    return Stage(place[-1], level, place, model, keys, entries, None if level in ROOTS else on, keep)


def read_stages(source: Source) -> dict[str, Stage]:
    """All levels by name. The first gives the trees."""
    levels = [level for level in LEVELS if level in source.content]
    if sum(level in ROOTS for level in levels) != 1:
        raise ValueError(
            f'{source.path} needs [species] or [joint]. A tree file goes under [species] as tree = "FILE"'
        )
    places: list[Place] = []
    for level in levels:
        table = source.table(level)
        keys = {key for model in MODELS[level].values() for key in _keys_of(model, {})}
        is_named = level == "traits" and table and all(isinstance(x, dict) for x in table.values())
        names = list(table) if is_named and not table.keys() & keys else []
        for name in names:
            with source.at(level, name):
                check_name(name, (*LEVELS, "trait"))
        places += [(level, name) for name in names] or [(level,)]
    stages = map(partial(_stage, source, levels=levels), places)
    return {stage.name: stage for stage in stages}
