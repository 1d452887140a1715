"""What decides the replicates of a run, as a digest. A stored run is continued only by its own recipe."""

from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from hashlib import sha256
from numbers import Real
from typing import Any

import numpy as np

from zombi_jax.engine.random import STREAMS_VERSION
from zombi_jax.errors import MAX_ATTEMPTS, MAX_EVENTS, MAX_LINEAGES
from zombi_jax.inputs import Ids, as_range
from zombi_jax.results.ensemble import Ensemble, Origin
from zombi_jax.results.part import Part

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


@dataclass
class _Cut:
    """Cuts the arrays that are as long as a run to their first rows. `only` has the paths that may be cut.

    A list for all replicates can be that long by chance, but not both before and after an extension.
    """

    length: int | None = None
    count: int = 0
    only: Container[str] | None = None
    paths: list[str] = field(default_factory=list)

    def __call__(self, path: str, rows: Any) -> Any:
        if len(rows) != self.length or (self.only is not None and path not in self.only):
            return rows
        self.paths.append(path)
        return rows[: self.count]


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

    def _fingerprint(self, cut: _Cut) -> str:
        return sha256(repr((self._ingredients(cut.count), plain(self.keywords, cut))).encode()).hexdigest()

    def stored(self, count: int) -> dict[str, Any]:
        """What a manifest keeps of it."""
        fingerprint = self._fingerprint(cut := _Cut(self.length, count))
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
        if stored.get("fingerprint") != self._fingerprint(_Cut(self.length, count, stored.get("arrays", ()))):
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


def plain(value: Any, cut: _Cut | None = None, path: str = "") -> Any:
    """A value as lists and text, however it was spelled. Of a foreign object only the type counts."""
    if isinstance(value, Ensemble) or hasattr(value, "as_ensemble"):
        return "an input"
    if isinstance(value, Mapping):
        return [(str(key), plain(each, cut, f"{path}/{key}")) for key, each in value.items()]
    if hasattr(value, "tocoo"):
        return plain([value.shape, *value.tocoo().coords, value.tocoo().data])
    if isinstance(value, list | tuple | range) or (hasattr(value, "__array__") and np.ndim(value)):
        rows = value if isinstance(value, list | tuple) else np.asarray(value)
        rows = cut(path, rows) if cut else rows
        with suppress(ValueError):
            if _is_numeric(rows) and (array := np.asarray(rows)).dtype.kind in "biuf":
                return array.shape, sha256(np.ascontiguousarray(array, np.float64).data).hexdigest()
        return [plain(each, cut, f"{path}/{index}") for index, each in enumerate(rows)]
    if isinstance(value, Real) or hasattr(value, "__array__"):
        item = np.asarray(value).item()
        return int(item) if isinstance(item, float) and item.is_integer() else item
    if isinstance(value, str | None):
        return value
    if isinstance(value, type):
        return value.__name__
    kind = type(value)
    fields = getattr(value, "__dict__", {}) if kind.__module__.startswith("zombi_jax") else {}
    given = {k: x for k, x in fields.items() if not isinstance(getattr(kind, k, None), cached_property)}
    return kind.__name__, plain(given, cut, path)


def _is_numeric(rows: Any) -> bool:
    """Whether it looks like one array, and not like a list of arrays that each have a row per replicate."""
    if isinstance(rows, np.ndarray):
        return True
    while isinstance(rows, list | tuple) and rows:
        rows = rows[0]
    return isinstance(rows, Real)


def content_of(ensemble: Ensemble[Any], rows: np.ndarray) -> Any:
    """A digest of some rows of an ensemble, which owes nothing to how they are cut into parts."""
    distinct, order = np.unique(rows, return_inverse=True)
    digests: dict[str, Any] = {}
    for part in ensemble.parts_with(distinct):
        for name, column in _arrays(part):
            data = "".join(f"{x}\0" for x in column).encode() if column.dtype == object else column
            digests.setdefault(name, sha256()).update(np.ascontiguousarray(data))
    return ensemble.layout, order, sorted((name, each.hexdigest()) for name, each in digests.items())


def _arrays(part: Part) -> Iterable[tuple[str, np.ndarray]]:
    yield from part.columns.items()
    for prefix, table in part.tables.items():
        yield f"{prefix}:", table.counts
        yield from ((f"{prefix}:{name}", column) for name, column in table.columns.items())


def agree(first: Part, second: Part) -> bool:
    """Whether the rows that both parts have are the same, but for rounding and padding."""
    rows = slice(0, min(len(first), len(second)))
    ours, theirs = (dict(_arrays(part.take(rows))) for part in (first, second))
    return ours.keys() == theirs.keys() and all(_close(x, theirs[name]) for name, x in ours.items())


def _close(ours: np.ndarray, theirs: np.ndarray) -> bool:
    if ours.ndim != theirs.ndim or len(ours) != len(theirs):
        return False
    common = tuple(slice(min(sizes)) for sizes in zip(ours.shape, theirs.shape, strict=True))
    if ours.dtype.kind != "f" or ours.dtype != theirs.dtype:
        return ours.dtype == theirs.dtype and np.array_equal(ours[common], theirs[common])
    margin = float(np.finfo(ours.dtype).eps) ** 0.5
    scale = np.abs(ours[np.isfinite(ours)]).max(initial=0)
    return np.allclose(ours[common], theirs[common], margin, margin * scale, equal_nan=True)
