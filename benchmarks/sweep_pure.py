"""Each case of the sweep that a pure function takes, beside the ordinary call on the same replicates."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from benchmarks.cases import LEVELS, Each
from benchmarks.measure import FEATURE, Row, on_cores
from benchmarks.sweep import Ranked, best, ranked, worst_first
from zombi_jax import pure, sequences


def _nodes(trees: Any) -> dict[str, int]:
    return {"capacity": 2 * int(trees.event_counts["speciation"].max()) + 1}


def _alignment(key: Any, tree: Any, kappa: Any = 2, **keywords: Any) -> Any:
    return pure.sequences(key, tree, **{"model": sequences.hky85(kappa)} | keywords)


# By level: the function, the size of a batch, and the room that it needs for an ordinary result.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], int, Callable[[Any], dict[str, int]]]] = {
    "trees": (pure.species_tree, 2048, _nodes),
    "joint runs": (pure.joint, 1024, lambda runs: _nodes(runs.trees)),
    "Brownian motion": (pure.continuous, 2**13, lambda _: {}),
    "Mk history": (pure.discrete, 2**13, lambda _: {}),
    "gene families": (
        pure.gene_counts,
        32,
        lambda runs: {"families": int(runs.n_families.max()), "tips": int(runs.n_extant.max())},
    ),
    "sequences": (_alignment, 128, lambda runs: {"tips": int(runs.n_sequences.max())}),
    "SIR": (pure.process, 2048, lambda _: {}),
}


def _call(function: Callable[..., Any], keywords: dict[str, Any], count: int) -> Callable[[], Any]:
    """A batch, compiled. What differs between replicates is traced."""
    own = {name: x.of(count) for name, x in keywords.items() if isinstance(x, Each)}
    fixed, shared = {k: x for k, x in keywords.items() if k not in (*own, "trees", "record")}, {}
    if (trees := keywords.get("trees")) is not None and len(trees) > 1:
        own["tree"] = pure.tree_arrays(trees[:count])
    elif trees is not None:
        shared["tree"] = pure.tree_arrays(trees[0])
    batch = jax.vmap(lambda key, own, shared: function(key, **own, **shared, **fixed), (0, 0, None))
    given = pure.key(1, np.arange(count)), own, shared
    compiled = jax.jit(batch).lower(*given).compile()
    return lambda: jax.block_until_ready(compiled(*given))


def _cases(name: str) -> Iterator[Ranked]:
    level, (function, count, room_for) = LEVELS[name](), _FUNCTIONS[name]
    for case, (_, changes) in ({"plain": (0, {})} | level.cases).items():

        def ordinary(changes: dict[str, Any] = changes) -> Any:
            return level.run(changes, count, 1)

        try:
            call = _call(function, level.plain | changes | room_for(ordinary()), count)
        except (TypeError, ValueError):  # the case is left to the ordinary call
            continue
        assert not call().status.any(), case
        job, time = f"Pure function, {name}, {case}", best(call)
        yield ranked(job, f"{count / time:,.0f} /s", time / best(ordinary), FEATURE, "the ordinary call")


def _level(name: str) -> list[Ranked]:
    with jax.enable_x64(True):
        return list(_cases(name))


def traceable() -> list[Row]:
    return worst_first(row for name in _FUNCTIONS for row in on_cores(1, _level, name))
