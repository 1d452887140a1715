"""What decides the replicates of a run, as a digest. A stored run is continued only by its own recipe."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from hashlib import sha256
from typing import Any

from zombi_jax.engine.random import STREAMS_VERSION
from zombi_jax.errors import MAX_ATTEMPTS, MAX_EVENTS, MAX_LINEAGES
from zombi_jax.inputs import Ids, as_range
from zombi_jax.results.digests import Cut, plain
from zombi_jax.results.ensemble import Origin

LIMITS = {"max_lineages": MAX_LINEAGES, "max_events": MAX_EVENTS, "max_attempts": MAX_ATTEMPTS}
_NOT_OF_MODEL = {
    "trees",
    "genomes_or_trees",
    "seed",
    "replicates",
    "out",
    "overwrite",
    "execution",
    "on_limit",
    *LIMITS,
}


@dataclass(frozen=True)
class Recipe:
    """The recipe of a run.

    Attributes:
        seed: None lets a stored run go on with its own.
        limits: `on_limit`, and each limit by name.
        keywords: Those of its model. `length` is that of the run, if some have a row for each replicate.
        ingredients: All else that the first so many replicates depend on.
        study: The folder of parts of the summary that it belongs to, or None.
        sample: Some results, by which shards of functions that nothing else tells apart stay apart.
    """

    seed: int | None
    limits: dict[str, Any]
    ingredients: Callable[[int], Any]
    keywords: Mapping[str, Any] = field(default_factory=dict)
    length: int | None = None
    study: str | None = None
    sample: Any = None

    @cached_property
    def _ingredients(self) -> Callable[[int], Any]:
        return cache(lambda count: plain(self.ingredients(count)))

    def _fingerprint(self, cut: Cut) -> str:
        return sha256(repr((self._ingredients(cut.count), plain(self.keywords, cut))).encode()).hexdigest()

    def stored(self, count: int) -> dict[str, Any]:
        """What a manifest keeps of it."""
        fingerprint = self._fingerprint(cut := Cut(self.length, count))
        own = {"arrays": cut.paths, "streams": STREAMS_VERSION, "limits": self.limits, "study": self.study}
        return {"fingerprint": fingerprint} | own

    def objection(self, ours: Origin, theirs: Origin, stored: Mapping[str, Any], count: int) -> str | None:
        """Why it cannot go on with a stored run of `count` replicates, as words that follow "a run"."""
        if stored.get("streams") != STREAMS_VERSION:
            return f" of zombi_jax {theirs.versions.get('zombi_jax')}, whose random streams differ from ours"
        if ours.level != theirs.level:
            return f" of the level {theirs.level}"
        if self.seed not in (None, theirs.seed):
            return f" with the seed {theirs.seed}, not {self.seed}"
        if stored.get("fingerprint") != self._fingerprint(Cut(self.length, count, stored.get("arrays", ()))):
            return _difference(ours.model, theirs.model) or " with other parameters, replicate ids or inputs"
        # Where limits raise errors, none has touched a stored replicate, and higher ones would not either.
        limits = stored.get("limits", {})
        if limits.get("on_limit") == "raise":
            higher = {name: x for name, x in self.limits.items() if name == "on_limit" or x > limits[name]}
            limits = limits | higher
        return _difference(self.limits, limits)


def _difference(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str | None:
    for name in {**ours, **theirs}:
        new, old = (side.get(name, "none") for side in (ours, theirs))
        # The text of an array is its length, which an extension changes.
        if new != old and not all(" values>" in str(text) for text in (new, old)):
            return f" with {name} = {old!s:.200}, not {new!s:.200}"
    return None


def recipe_of(
    keywords: Mapping[str, Any], ids: Ids, varies: bool, inputs: Callable[[int], Any] = lambda count: None
) -> Recipe:
    """From the keywords of a level's call. `varies` tells whether some have a row for each replicate."""
    model = {name: value for name, value in keywords.items() if name not in _NOT_OF_MODEL}

    def ingredients(count: int) -> Any:
        return first_ids(ids, count), inputs(min(count, len(ids)))

    limits = {name: int(keywords[name]) for name in LIMITS if name in keywords}
    seed = None if keywords["seed"] is None else int(keywords["seed"])
    return Recipe(
        seed, {"on_limit": keywords["on_limit"]} | limits, ingredients, model, len(ids) if varies else None
    )


def first_ids(ids: Ids, count: int) -> Any:
    """The first ids, in a form that does not tell how many they are if they are evenly spaced."""
    even = as_range(ids[:count])
    return (even.start, even.step if len(even) > 1 else 1) if even else ids[:count]
