"""The presence of a family, as the history of a discrete trait."""

import numpy as np

from zombi_jax.along.drivers import SWITCHES, VALUES
from zombi_jax.genomes import log
from zombi_jax.genomes.forest import Hosts
from zombi_jax.ragged import Table, gather_index, offsets_of
from zombi_jax.results.part import PARAMETER, Part

LAYOUT = {"names": None, "states": ["absent", "present"], "history": True, "events": ["switch"]}


def presence_of(part: Part, hosts: Hosts, family: int) -> Part:
    """The part of a trait, for the replicates of a part of genomes."""
    complete, nodes = part.columns["status"] == 0, hosts.nodes
    genes = part.tables[log.GENES].only(part.tables[log.GENES]["family"] == family)
    trees = hosts.trees[complete]
    sizes = np.zeros(len(part), np.int64)
    sizes[complete] = np.diff(nodes.offsets)[trees]
    values, entries = Table.of(sizes, {}), gather_index(nodes.offsets, trees)

    # A record changes the copies at a stretch of nodes in preorder, so one running sum counts them all.
    shifts, target = values.offsets[:-1] - hosts.roots, hosts.entries(genes, "target")
    changes, marks = np.where(log.is_loss(genes["kind"]), -1, 1), np.zeros(len(entries) + 1, np.int64)
    np.add.at(marks, genes.spread(shifts) + hosts.ranks[target], changes)
    np.subtract.at(marks, genes.spread(shifts) + hosts.lasts[target] + 1, changes)
    copies = np.cumsum(marks)[values.spread(shifts) + hosts.ranks[entries]]

    # Gains go first among ties, so that a replacement is no switch.
    branch = genes.spread(shifts) + target
    order = np.lexsort((-changes, genes["time"], branch))
    branch, changes, founds = branch[order], changes[order], genes["kind"][order] == log.FOUNDER
    sums = offsets_of(changes)
    after = copies[branch] - (sums[np.searchsorted(branch, branch, side="right")] - sums[1:])
    switches = {
        "lineage": genes["target"][order].astype(np.int32),
        "time": genes["time"][order],
        "state": (after > 0).astype(np.int16),
        "at_split": np.zeros(len(order), bool),
    }
    is_switch = ((after > 0) != (after > changes)) & ~founds & (genes["kind"][order] != log.ROOT_COPY)
    history = Table(genes.offsets, switches).only(is_switch)

    kept = ("replicate", "status", "tree", "n_extant")
    columns = {name: x for name, x in part.columns.items() if name in kept or name.startswith(PARAMETER)}
    columns["start"] = np.where(complete, genes.only(founds).counts, -1).astype(np.int16)
    columns["switch"] = np.where(complete, history.counts, -1)
    states = Table(values.offsets, {"value": (copies > 0).astype(np.int16)})
    return Part(columns, {VALUES: states, SWITCHES: history})
