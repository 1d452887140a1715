"""Users' trees as a part of an ensemble."""

import re
import warnings
from collections.abc import Iterator
from itertools import islice

import numpy as np

from zombi_jax.io.newick import Written, newick_trees
from zombi_jax.io.nexus import nexus_trees
from zombi_jax.io.tokens import Tokens
from zombi_jax.ragged import Table, offsets_of
from zombi_jax.results.part import Part
from zombi_jax.species.dating import ends_and_fates, lengths_of
from zombi_jax.species.fates import EXTANT, EXTINCT, FATES, SPECIATION
from zombi_jax.species.naming import own_ids, unique_labels
from zombi_jax.species.nodes import GIVEN, siblings_of

_COUNTS = re.compile(r"\A[ \t]*[0-9]+([ \t]+[0-9]+)?(?=[ \t]*[\r\n]\s*\()")  # PAML's and PHYLIP's first line
FateRows = Iterator[tuple[str, str]]  # the label and the fate of each tip, tree after tree


def _written(text: str) -> Iterator[Written]:
    tokens = Tokens(_COUNTS.sub("", text))
    yield from nexus_trees(tokens) if tokens.text.upper() == "#NEXUS" else newick_trees(tokens)


def _known_fates(tree: Written, ids: list[int] | None, table: FateRows | None) -> dict[int, int]:
    """The fates of tips that the next rows of an export's table give, or else the labels `e<id>`."""
    if table is None:
        return {tip: EXTINCT for tip in tree.tips() if tree.label[tip][0] == "e"} if ids else {}
    words = dict(islice(table, len(tips := tree.tips())))
    fates = {tip: words.get(tree.label[tip].strip(), "") for tip in tips}
    if odd := [tree.label[tip] for tip, word in fates.items() if word not in FATES[1:]]:
        raise ValueError(
            f"the species_fates.tsv beside it has no fate for the tip {odd[0]!r}; "
            "if you have edited the trees, give their file another name"
        )
    return {tip: FATES.index(word) for tip, word in fates.items()}


def _columns(
    tree: Written, ids: list[int] | None, known: dict[int, int], ragged: str | None, negative: str | None
) -> dict[str, np.ndarray]:
    """The nodes of one tree: by id if it has ids, and else in preorder."""
    tips, parent = tree.tips(), np.array(tree.parent, np.int32)
    lengths = lengths_of(tree, negative)
    end, fate = ends_and_fates(tree, lengths, tips, known, ragged)
    labels = tree.label if ids else unique_labels(tree, tips, (fate == EXTINCT).tolist())
    links = {"parent": parent, "sibling": siblings_of(parent).astype(np.int32)}
    values = {"end": end, "fate": fate, "label": np.array(labels, object)}
    if ragged == "keep":
        values["length"] = np.array(lengths)
    if not ids:
        return links | values
    order = np.argsort(ids)
    place = np.append(np.argsort(order), -1).astype(np.int32)  # the last item keeps -1 as it is
    columns = {name: place[link] for name, link in links.items()} | values
    return {name: column[order] for name, column in columns.items()}


def _part(trees: list[dict[str, np.ndarray]]) -> Part:
    offsets = offsets_of(np.array([len(tree["end"]) for tree in trees]))
    nodes = Table(offsets, {name: np.concatenate([tree[name] for tree in trees]) for name in trees[0]})

    def count(fate: int) -> np.ndarray:
        return np.add.reduceat(nodes["fate"] == fate, offsets[:-1], dtype=np.int64)

    columns: dict[str, np.ndarray] = {
        "replicate": np.arange(len(trees), dtype=np.int64),
        "status": np.zeros(len(trees), np.int8),
        "attempts": np.ones(len(trees), np.int64),
        "n_extant": count(EXTANT),
        "age": np.maximum.reduceat(nodes["end"], offsets[:-1]),
        "speciation": count(SPECIATION),
        "extinction": count(EXTINCT),
    }
    return Part(columns, {GIVEN: nodes})


def _warn_of_gaps(text: str, source: str, starts: list[int]) -> None:
    """In an export, an empty line stands for a replicate without a tree."""
    lines = text.splitlines()[: starts[-1]]
    if (empty := lines.count("")) and empty + len(starts) == len(lines):
        warnings.warn(
            f"{source}: {empty:,} empty lines, from line {lines.index('') + 1:,} on, are skipped. "
            "In an export they stand for replicates without a tree, so later trees now have lower ids",
            stacklevel=5,
        )


def part_of(
    text: str, source: str, ragged: str | None, negative: str | None, fates: FateRows | None = None
) -> Part:
    """A replicate for each tree in Newick or NEXUS text. Messages call the text `source`."""
    trees, exported = [], []
    try:
        for tree in _written(text):
            ids = own_ids(tree)
            trees.append(_columns(tree, ids, _known_fates(tree, ids, fates), ragged, negative))
            if ids:
                exported.append(tree.line)
    except ValueError as error:
        raise ValueError(f"{source}, tree {len(trees) + 1:,}: {error}") from None
    if not trees:
        raise ValueError(f"{source} has no trees")
    if len(exported) == len(trees):
        _warn_of_gaps(text, source, exported)
    return _part(trees)
