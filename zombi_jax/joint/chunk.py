"""The work on a chunk of joint runs, which splits the engine's log into a tree and a trait's history."""

from dataclasses import replace

import numpy as np

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.job import Batch
from zombi_jax.joint.process import AT_SPLIT, ON_BRANCH
from zombi_jax.species.chunk import Chunk
from zombi_jax.traits.chunk import switch_counts
from zombi_jax.trees.drivers import SWITCHES, VALUES
from zombi_jax.trees.nodes import SPECIATION


class JointChunk(Chunk):
    """The task for a chunk of joint runs. Its part has the columns and tables of both a tree and a trait."""

    log_copies = 3

    def _events_by_rate(self, batch: Batch, row: int) -> dict[str, int]:
        return super()._events_by_rate(batch, row) | {"switch": int(batch.outcomes.summary.switches[row])}

    def _part(self, batch: Batch) -> Part:
        part = super()._part(batch)
        log, complete = part.tables["log"], part.columns["status"] == 0
        start = np.where(complete, batch.outcomes.summary.start, -1)
        counts = np.where(complete, 2 * part.columns["speciation"] + 1, 0)
        offsets = offsets_of(counts)

        # A lineage starts in its parent's last state, and each split opens the next two lineages.
        born = log["state"].compress(log["fate"] == SPECIATION).repeat(2)
        states = np.insert(born, offsets_of(counts[complete] - 1)[:-1], start[complete])
        moves = log.only(log["fate"] >= ON_BRANCH)
        entries = moves.spread(offsets[:-1]) + moves["lineage"]
        order = np.argsort(entries, kind="stable")
        columns = {name: moves[name][order] for name in ("lineage", "time", "state")}
        switches = Table(moves.offsets, columns | {"at_split": moves["fate"][order] == AT_SPLIT})
        is_last = np.diff(entries[order], append=-1) != 0
        states[entries[order][is_last]] = switches["state"][is_last]

        tree = replace(log, columns={name: x for name, x in log.columns.items() if name != "state"})
        tables = {
            "log": tree.only(log["fate"] < ON_BRANCH),
            VALUES: Table(offsets, {"value": states}),
            SWITCHES: switches,
        }
        trait = {"tree": part.columns["replicate"], "start": start} | switch_counts(switches, complete)
        return Part(part.columns | trait, tables)
