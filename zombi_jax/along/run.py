"""Runs a model on some trees, a chunk at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from zombi_jax.along.ensemble import OnTrees
from zombi_jax.along.model import Evolver, Model
from zombi_jax.along.ratemap import Ground
from zombi_jax.along.setting import Setting
from zombi_jax.engine.chunks import Done
from zombi_jax.engine.job import Cancelled, id_array
from zombi_jax.engine.plan import Plan, plan_for
from zombi_jax.engine.random import driven_level
from zombi_jax.execution import checked_execution
from zombi_jax.inputs import resolve_seed
from zombi_jax.results.collect import collect, origin_of
from zombi_jax.results.part import PARAMETER, Part
from zombi_jax.results.room import Work

Result = TypeVar("Result", bound=OnTrees[Any])
_CHUNK_BYTES = 2**26  # of parameters


@dataclass(frozen=True)
class _Chunk:
    ground: Ground
    evolve: Evolver
    plan: Plan
    parameters: dict[str, np.ndarray]
    cost: int

    def __call__(self, cancelled: Cancelled) -> Done:
        own, tables, steps = self.evolve(self.ground, self.plan, cancelled)
        rows = len(next(iter(own.values())))
        trees = {
            name: self.ground.trees.columns[name][self.ground.tree_rows[:rows]]
            for name in ("replicate", "status", "n_extant")
        }
        # A replicate on a flagged tree is flagged for the same reason.
        status = np.where(trees["status"], trees["status"], own.pop("status", np.int8(0)))
        columns = {
            "replicate": id_array(self.ground.address.ids[:rows]),
            "status": status,
            "tree": trees["replicate"],
            "n_extant": np.where(status, -1, trees["n_extant"]),
        }
        columns |= own | {PARAMETER + name: values[:rows] for name, values in self.parameters.items()}
        return Done(rows, max(steps, self.cost * rows // len(self.ground.tree_rows)), Part(columns, tables))


def run(kind: type[Result], model: Model, trees: Any, keywords: Mapping[str, Any]) -> Result:
    """The rest of a public call, once its model is checked."""
    seed, replicates, execution = (keywords[name] for name in ("seed", "replicates", "execution"))
    setting = Setting(
        trees, model.rates, model.numbers(), replicates, model.regimes, model.fading, model.carrier
    )
    least_bytes = model.prepare(setting)
    settings, level = checked_execution(execution), driven_level(model.level, setting.depth)
    origin = origin_of(
        kind.level, resolve_seed(seed), model.text(), model.layout() | {"depth": setting.depth}
    )
    plan = plan_for(settings, len(setting.ids), suits_gpu=model.suits_gpu).for_records_of(model.record_bytes)
    varying = {name: values for name, values in model.numbers().items() if values.ndim}

    def chunk_for(seed: int, rows: slice) -> _Chunk:
        rows, cost = setting.trimmed(rows, plan.budget, model.costs(setting, rows))
        ground = setting.ground(rows, seed, level, settings.capacity)
        return _Chunk(ground, model.evolver(rows), plan, {name: x[rows] for name, x in varying.items()}, cost)

    work = Work(
        plan,
        most_rows=max(1, _CHUNK_BYTES // model.row_bytes) if varying else len(setting.ids),
        alike=not varying and len(setting.trees) == 1 and model.carrier is None,
        least_bytes=least_bytes,
    )
    parts, origin = collect(
        chunk_for,
        setting.ids,
        origin,
        work,
        keywords,
        varies=bool(varying),
        inputs=lambda: {"trees": setting.trees_in_use},
        input_digests=setting.digests,
    )
    return kind(parts, origin, trees=setting.trees)
