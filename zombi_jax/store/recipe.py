"""The recipe of a stored run: all that decides its replicates.

A call may continue or extend a stored run only if it has the same recipe.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from hashlib import sha256
from typing import Any

from zombi_jax.engine.random import STREAMS_VERSION
from zombi_jax.errors import UnknowableError
from zombi_jax.inputs.checks import Ids, as_range
from zombi_jax.store.origin import Origin

MADE_FROM = "made_from"  # the key of a stored recipe that tells where the run's inputs came from


@dataclass(frozen=True)
class Recipe:
    """All that decides the replicates of a run, apart from their number.

    Attributes:
        seed: The seed that was given. None lets a stored run continue with its own.
        limits: The keyword `on_limit`, and each limit by name.
        ingredients: A function that, given a count, returns by name the digests of all else on which the
            first so many replicates depend: the parameters, the trees and so on.
        study: If the run is a level of a study, the name of the folder of parts of that study's summary.
        sample: A digest of some results. It keeps apart the shards of functions that read different files.
        made_from: The stored levels, the tree file and the command that the run is made from. They play no
            part in whether it may be continued; `directory.staleness` reads them.
    """

    seed: int | None
    limits: dict[str, Any]
    ingredients: Callable[[int], dict[str, str]]
    study: str | None = None
    sample: str | None = None
    made_from: Mapping[str, object] = field(default_factory=dict)

    @cached_property
    def _digests(self) -> Callable[[int], dict[str, str] | UnknowableError]:
        def digests(count: int) -> dict[str, str] | UnknowableError:
            try:
                return self.ingredients(count)
            except UnknowableError as error:
                return error

        return cache(digests)

    def stored(self, count: int) -> dict[str, Any]:
        """The recipe as the manifest of a run of `count` replicates keeps it."""
        digests = self._digests(count)
        known = None if isinstance(digests, UnknowableError) else digests
        return {
            "fingerprint": known and sha256(json.dumps(known, sort_keys=True).encode()).hexdigest(),
            "ingredients": known,
            "streams": STREAMS_VERSION,
            "limits": self.limits,
            "study": self.study,
            MADE_FROM: dict(self.made_from),
        }

    def objection(self, ours: Origin, theirs: Origin, stored: Mapping[str, Any], count: int) -> str | None:
        """Why this recipe cannot continue a stored run, or None if it can.

        The reason is worded to follow "a run", as in " with the seed 3, not 4". `ours` and `theirs` are the
        origins of the new run and of the stored one, which has the recipe `stored` and `count` replicates.
        """
        if stored.get("streams") != STREAMS_VERSION:
            return f" of zombi_jax {theirs.versions.get('zombi_jax')}, whose random streams differ from ours"
        if ours.level != theirs.level:
            return f" of the level {theirs.level}"
        if self.seed not in (None, theirs.seed):
            return f" with the seed {theirs.seed}, not {self.seed}"
        new, old = self._digests(count), stored.get("ingredients")
        if isinstance(new, UnknowableError) or not isinstance(old, dict):
            what = new if isinstance(new, UnknowableError) else "something"
            return f" that cannot be told from this one, since its function uses {what} with no fingerprint"
        if changed := [name for name in new | old if new.get(name) != old.get(name)]:
            names = ", ".join(changed)
            # Of a model file's entries, only those whose meaning changed are to be named.
            new_text, old_text = (
                {k: x for k, x in each.model.items() if k in changed or k not in new}
                for each in (ours, theirs)
            )
            return _difference(new_text, old_text) or f" with other parameters or inputs ({names:.200})"
        # Where limits raise errors, none has touched a stored replicate, and higher ones would not either.
        limits = stored.get("limits", {})
        if limits.get("on_limit") == "raise":
            higher = {
                name: x for name, x in self.limits.items() if name == "on_limit" or x > limits.get(name, 0)
            }
            limits = limits | higher
        return _difference(self.limits, limits)


def _difference(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str | None:
    """Words for the first entry in which a stored run's settings differ from ours, or None."""
    for name in {**ours, **theirs}:
        new, old = (side.get(name, "none") for side in (ours, theirs))
        # The text of an array is its length, which an extension changes.
        if new != old and not all(" values>" in str(text) for text in (new, old)):
            return f" with {name} = {old!s:.200}, not {new!s:.200}"
    return None


def first_ids(ids: Ids, count: int) -> object:
    """The first `count` ids, for a digest.

    Evenly spaced ids are given by their start and step alone, so that the digest suits a longer run too.
    """
    even = as_range(ids[:count])
    return (even.start, even.step if len(even) > 1 else 1) if even else ids[:count]
