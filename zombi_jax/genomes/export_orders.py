"""What ordered genomes add to an export."""

import re

import numpy as np
import pyarrow as pa

from zombi_jax.genomes import log
from zombi_jax.genomes.chromosomes import (
    CHROMOSOME_KINDS,
    TOPOLOGIES,
    chromosome_history,
    initial_counts,
    rearrangements_of,
)
from zombi_jax.genomes.forest import Forest, Hosts
from zombi_jax.io import text
from zombi_jax.io.export import Text, table_text
from zombi_jax.ragged import Table, keyed
from zombi_jax.results.part import Part
from zombi_jax.species.fates import SPECIATION

FILES = ORDER, REARRANGEMENTS, CHROMOSOME_LOG = (
    "gene_order.tsv",
    "rearrangement_events.tsv",
    "chromosome_events.tsv",
)
_SEGMENT = {
    "chromosome": "chromosome",
    "start": "start",
    "length": "length",
    "dest_chromosome": "destination",
    "dest_position": "position",
}
# Entries of the forest, and the columns that say where they are.
Places = tuple[np.ndarray, dict[str, pa.Array]]


def _unless_negative(numbers: np.ndarray) -> pa.Array:
    return text.where(numbers >= 0, text.digits(numbers), "")


def _place_columns(
    chromosome: np.ndarray, circular: np.ndarray, position: np.ndarray, strand: np.ndarray
) -> dict[str, pa.Array]:
    return {
        "chromosome": text.digits(chromosome),
        "topology": text.choose(TOPOLOGIES, circular),
        "position": text.digits(position),
        "strand": text.digits(strand),
    }


def final_places(part: Part, forest: Forest, hosts: Hosts, labels: pa.Array) -> Places:
    """The genes at the end of each branch. No two rows may share their hosts."""
    karyotypes, genes = part.tables[log.KARYOTYPES], part.tables[log.ORDERS]["gene"]
    chromosomes = Table.of(karyotypes["length"], {})
    host, final = chromosomes.spread(hosts.entries(karyotypes, "lineage")), np.flatnonzero(forest.is_final)
    entries = np.empty(len(genes), np.int64)
    entries[np.lexsort((genes >> 1, host))] = final[np.lexsort((forest.line[final], forest.host[final]))]
    order = np.argsort(host, kind="stable")
    columns = (
        chromosomes.spread(karyotypes["chromosome"]),
        chromosomes.spread(karyotypes["circular"]),
        chromosomes.places,
        1 - 2 * (genes & 1),
    )
    return entries[order], {"lineage": text.cells(labels).take(host[order])} | _place_columns(
        *(x[order] for x in columns)
    )


def initial_places(part: Part, forest: Forest, topology: str) -> Places:
    """The genes at time 0. `topology` is the text of that keyword."""
    rings = np.array(re.findall("|".join(TOPOLOGIES), topology)) == "circular"
    entries = np.flatnonzero(forest.is_initial)
    chromosome = forest.family[entries] % initial_counts(part)[forest.row[entries]]
    keys = forest.row[entries] << 32 | chromosome
    order = np.lexsort((forest.line[entries], keys))
    chromosome, keys = chromosome[order], keys[order]
    position = np.arange(len(keys)) - np.searchsorted(keys, keys)
    return entries[order], _place_columns(
        chromosome, rings[chromosome % len(rings)], position, np.ones_like(position)
    )


def segment_columns(part: Part, forest: Forest, events: Table) -> dict[str, pa.Array]:
    """For each event of a gene, the move that it is part of, which has the same time."""
    moves = part.tables[log.MOVES]
    keys, wanted = keyed(moves.rows, moves["time"]), keyed(events.rows, events["time"])
    move = np.searchsorted(keys, wanted)
    is_split = (forest.kind[events["entry"]] == SPECIATION) & (forest.end[events["entry"]] == events["time"])
    move[is_split | (np.append(keys, -1)[move] != wanted)] = -1
    columns = {title: moves[name] for title, name in _SEGMENT.items()}
    columns["event"] = moves.places
    return {
        title: _unless_negative(np.pad(x, (0, 1), constant_values=-1)[move]) for title, x in columns.items()
    }


def logs_of(part: Part, numbered: bool, hosts: Hosts, labels: pa.Array) -> dict[str, Text]:
    """The rearrangements and the history of chromosomes."""
    moves, (events, *kin) = rearrangements_of(part), chromosome_history(part, hosts)
    moved = moves["kind"] != log.INVERSION
    rearrangements = {
        "time": text.digits(moves["time"]),
        "kind": text.choose(log.EVENTS, moves["kind"]),
        "lineage": text.cells(labels).take(hosts.entries(moves, "lineage")),
    }
    for title, name in (_SEGMENT | {"flipped": "flipped"}).items():
        applies = moved | (title in ("chromosome", "start", "length"))
        rearrangements[title] = text.where(applies, text.digits(moves[name]), "")
    rearrangements["cuts"] = text.choose([""], 0 * moves["kind"])  # ZOMBI2's table has this column too
    history = {"time": text.digits(events["time"]), "kind": text.choose(CHROMOSOME_KINDS, events["kind"])}
    for title, each in zip(("parents", "children"), kin, strict=True):
        names = text.glue(labels.take(each["host"]), "_c", text.digits(each["id"]))
        history[title] = text.cells(text.lists(names, each.offsets))
    return {
        REARRANGEMENTS: table_text(part, numbered, moves.rows, rearrangements),
        CHROMOSOME_LOG: table_text(part, numbered, events.rows, history),
    }
