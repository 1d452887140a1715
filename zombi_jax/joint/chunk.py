"""The work on a chunk of joint runs, which splits the engine's log into a tree and a trait's history."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from zombi_jax.columns.operations import assigned_where, order_of
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table
from zombi_jax.engine.job import Batch
from zombi_jax.inputs.checks import Ids
from zombi_jax.inputs.traced import assigned, in_jax
from zombi_jax.joint.process import AT_SPLIT, ON_BRANCH
from zombi_jax.species.chunk import Chunk
from zombi_jax.traits.chunk import overflow_in, switch_counts
from zombi_jax.trees.drivers import SWITCHES, VALUES
from zombi_jax.trees.nodes import EXTANT, at_birth, lineages_of


class JointChunk(Chunk):
    """The task for a chunk of joint runs. Its part has the columns and tables of both a tree and a trait."""

    log_copies = 3

    def _events_by_rate(self, batch: Batch, row: int) -> dict[str, int]:
        return super()._events_by_rate(batch, row) | {"switch": int(batch.outcomes.summary.switches[row])}

    @classmethod
    def part_of(cls, batch: Batch, ids: Ids, parameters: Mapping[str, np.ndarray] | None = None) -> Part:
        part = super().part_of(batch, ids, parameters)
        log, lineages, complete = part.tables["log"], lineages_of(part), part.columns["status"] == 0
        start = log.xp.where(complete, batch.outcomes.summary.start, -1)

        # A lineage starts in its parent's last state, and ends in that of its own last switch.
        moves = log.only(log["fate"] >= ON_BRANCH)
        entries = moves.masked(moves.spread(lineages.offsets[:-1]) + moves["lineage"])
        order = order_of(entries)
        columns = {name: moves[name][order] for name in ("lineage", "time", "state")}
        switches = Table(moves.offsets, columns | {"at_split": moves["fate"][order] == AT_SPLIT})
        is_last = log.xp.diff(entries[order], append=-1) != 0
        states = assigned_where(
            at_birth(lineages, log, log["state"], start), entries[order], switches["state"], is_last
        )

        tree = replace(log, columns={name: x for name, x in log.columns.items() if name != "state"})
        tables = {
            "log": tree.only(log["fate"] < ON_BRANCH),
            VALUES: Table(lineages.offsets, {"value": states}),
            SWITCHES: switches,
        }
        trait = {"tree": part.columns["replicate"], "start": start} | switch_counts(switches, complete)
        return Part(part.columns | trait, tables)


class ContinuousChunk(Chunk):
    """The task for a chunk of joint runs with a continuous trait, whose log has a record for each node."""

    log_copies = 3
    thins = True

    @classmethod
    def part_of(cls, batch: Batch, ids: Ids, parameters: Mapping[str, np.ndarray] | None = None) -> Part:
        part = super().part_of(batch, ids, parameters)
        log, xp = part.tables["log"], part.tables["log"].xp
        if not in_jax(log["value"]) and not (is_finite := np.isfinite(log["value"])).all():
            raise overflow_in(ids[log.rows[is_finite.argmin()]])
        entries = log.masked(log.spread(log.offsets[:-1]) + log["lineage"])
        values = assigned(xp.empty_like(log["value"]), entries, log["value"])
        tree = replace(log, columns={name: x for name, x in log.columns.items() if name != "value"})
        tables = {"log": tree.only(log["fate"] != EXTANT), VALUES: Table(log.offsets, {"value": values})}
        start = xp.where(part.columns["status"] == 0, batch.outcomes.summary.start, np.nan)
        return Part(part.columns | {"tree": part.columns["replicate"], "start": start}, tables)
