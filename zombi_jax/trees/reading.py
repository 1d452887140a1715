"""Turns parsed Newick or NEXUS trees into node tables, with checked lengths, times, fates and labels."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import islice

import numpy as np
from jaxtyping import Float, Int

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.io.tokens import Tokens
from zombi_jax.io.trees import ParsedTree, newick_trees, nexus_trees
from zombi_jax.trees.nodes import (
    ANCESTOR,
    EXTANT,
    EXTINCT,
    FATES,
    GIVEN,
    SAMPLED,
    SPECIATION,
    UNSAMPLED,
    is_sample,
    siblings_of,
    tip_counts,
)

_ROUNDING = 1e-5  # of a tree's height. Rounded lengths spread the tips of published trees by up to 2e-6.
_NO_LENGTH = 1e-12  # of a tree's age. A sampled ancestor's length may be a difference of two rounded heights.
_MOST_NAMED = 5


def _describe_node(tree: ParsedTree, node: int) -> str:
    """A node in words, for a message. An inner node is known by a tip: its label may be a support value."""
    tip = next(tip for tip in tree.tips() if tip >= node)
    name = f"tip {tree.label[tip]!r}" if tree.label[tip] else "a tip without a name"
    return name if tip == node else f"a clade that starts with {name}" if node else "the root"


def _length(tree: ParsedTree, node: int) -> float:
    """The length of the branch to a node. Only the stem's may be missing, and is then 0."""
    text = tree.length[node]
    try:
        length = float(text) if "_" not in text else math.nan
    except ValueError:
        length = math.nan if text or node else 0.0
    if abs(length) < math.inf:
        return length + 0.0
    branch = f"the branch to {_describe_node(tree, node)}"
    if not text:
        raise ValueError(f"{branch} is missing its length")
    raise ValueError(f"{branch} has the length {text!r:.60}, which is not a finite number")


def _depths(tree: ParsedTree, lengths: list[float]) -> list[float]:
    """The distance from the origin to each node."""
    depths = list(lengths)
    for node in range(1, len(tree.parent)):
        depths[node] += depths[tree.parent[node]]
    if max(depths) == math.inf or min(depths) == -math.inf:
        raise ValueError("its branch lengths add up to more than a floating-point number holds")
    return depths


def _collapsed(tree: ParsedTree, lengths: list[float]) -> list[float]:
    """The lengths, changed so that none is negative and all tips keep their dates.

    A node that is older than its parent moves to the parent's date. A node that is younger than one of its
    tips moves to the date of its oldest tip.
    """
    written, parents = _depths(tree, lengths), tree.parent
    oldest = [math.inf] * len(parents)
    for tip in tree.tips():
        oldest[tip] = written[tip]
    for node in range(len(parents) - 1, 0, -1):
        oldest[parents[node]] = min(oldest[parents[node]], oldest[node])
    depths, mended = list(map(min, written, oldest)), list(lengths)
    mended[0] = max(depths[0], 0.0)
    for node, parent in enumerate(parents[1:], 1):
        depths[node] = max(depths[node], depths[parent])
        if lengths[node] < 0 or (depths[node], depths[parent]) != (written[node], written[parent]):
            mended[node] = depths[node] - depths[parent]
    return mended


def lengths_of(tree: ParsedTree, negative: str | None) -> list[float]:
    """The length of the branch to each node.

    A negative length becomes 0 if it is mere rounding, or with `negative="collapse"`. Any other is an error.
    """
    if not any(tree.length):
        raise ValueError("its branch lengths are missing, and a simulation needs them")
    lengths = [_length(tree, node) for node in range(len(tree.parent))]
    if (shortest := min(lengths)) >= 0:
        return lengths
    depths, node = _depths(tree, lengths), lengths.index(shortest)
    if negative is None and -shortest > _ROUNDING * (max(depths) - depths[0]):
        raise ValueError(
            f"the branch to {_describe_node(tree, node)} has the negative length {tree.length[node]}; "
            'negative="collapse" (--negative collapse on the command line) makes such branches 0 long, '
            "and keeps the tips' dates"
        )
    return _collapsed(tree, lengths)


def _ragged_error(tree: ParsedTree, short: np.ndarray, gaps: np.ndarray, height: float) -> ValueError:
    """The error for a tree whose tips `short` stop before the present. `gaps` says by how much, by node."""
    worst = short[np.argsort(-gaps[short], kind="stable")[:_MOST_NAMED]]
    named = ", ".join(f"{tree.label[tip] or '(no name)'!r} by {gaps[tip]:.4g}" for tip in worst)
    more = f" and {len(short) - len(worst):,} more" if len(short) > len(worst) else ""
    advice = (
        "It is marked [&U], for unrooted; root it and date it, or else delete the mark"
        if tree.unrooted
        else 'If they are earlier samples or fossils, give ragged="sampled"; if they died out unobserved, '
        'ragged="extinct"; to lengthen them to the present, ragged="extend" (--ragged on the command line)'
    )
    advice += (
        '. If its lengths are substitutions and not time, give ragged="keep" for sequences, or date the tree'
    )
    return ValueError(
        f"it is not ultrametric: {len(short):,} of its {len(tree.tips()):,} tips stop short of the present, "
        f"by up to {100 * gaps[worst[0]] / height:.3g}% of its height of {height:.6g}: "
        f"{named}{more}. {advice}"
    )


def _mark_ancestors(tree: ParsedTree, end: np.ndarray, fate: np.ndarray) -> None:
    """Give the fate `ANCESTOR` to each sample of length 0 whose parent has a later sample below it."""
    latest, slack = np.where(is_sample(fate), end, 0).tolist(), _NO_LENGTH * end.max()
    for node in range(len(latest) - 1, 0, -1):
        latest[tree.parent[node]] = max(latest[tree.parent[node]], latest[node])
    start = end[tree.parent]
    is_ancestor = (fate > EXTANT) & (end - start <= slack) & (np.array(latest)[tree.parent] - start > slack)
    fate[is_ancestor], end[is_ancestor] = ANCESTOR, start[is_ancestor]


def ends_and_fates(
    tree: ParsedTree, lengths: list[float], tips: list[int], known: dict[int, int], ragged: str | None
) -> tuple[Float[np.ndarray, " node"], Int[np.ndarray, " node"]]:
    """When and how each node ends. The deepest tip marks the present.

    Args:
        known: The fates of the tips for which the file or its export states one.
        ragged: What to make of other tips that stop before the present, as in `read_trees`.
    """
    end, fate = np.array(_depths(tree, lengths)), np.full(len(tree.parent), SPECIATION, np.int8)
    fate[tips] = EXTANT
    fate[list(known)] = list(known.values())
    if ragged == "keep":
        return end, fate
    # The stem is left out of the height, or a long one would hide real gaps.
    age, height = end.max(), end.max() - end[0]
    is_at_present = age - end <= _ROUNDING * height + 4 * np.spacing(age)
    short = np.flatnonzero((fate == EXTANT) & ~is_at_present)
    if short.size and (ragged is None or tree.unrooted):
        raise _ragged_error(tree, short, age - end, height)
    if ragged in ("extinct", "sampled"):
        fate[short] = EXTINCT if ragged == "extinct" else SAMPLED
    end[(fate == EXTANT) | ((fate == UNSAMPLED) & is_at_present)] = age
    if (fate > EXTANT).any():
        _mark_ancestors(tree, end, fate)
    return end, fate


_OWN = re.compile(r"[ne][0-9]{1,18}")  # the labels that we give to nodes
_EXPONENT = re.compile(r"[0-9.][eE][-+]?[0-9]")
_LETTER = re.compile(r"[^\W\d_]")


def own_ids(tree: ParsedTree) -> list[int] | None:
    """The lineage id of each node if all are labelled as in an export of ours or of ZOMBI2, or else None."""
    if not all(map(_OWN.fullmatch, tree.label)):
        return None
    ids = [int(label[1:]) for label in tree.label]
    descend = all(
        ids[parent] < ids[node] and tree.label[parent][0] == "n"
        for node, parent in enumerate(tree.parent)
        if node
    )
    return ids if descend and len(set(ids)) == len(ids) else None


def _is_name(label: str) -> bool:
    """Whether an inner label is a name. Support values, such as `0.98`, `1e-3` or `87.5/99`, are not."""
    return bool(_LETTER.search(_EXPONENT.sub("", label)))


def _refuse_repeated_names(tree: ParsedTree, tips: list[int]) -> None:
    names = Counter(tree.label[tip] for tip in tips if tree.label[tip])
    if repeated := [name for name, count in names.items() if count > 1]:
        more = f", and {len(repeated) - 1:,} more names are duplicated" if repeated[1:] else ""
        raise ValueError(f"duplicate tip name: {names[repeated[0]]:,} tips are called {repeated[0]!r}{more}")


def _ancestors_as_tips(tree: ParsedTree) -> ParsedTree:
    """The tree in which the name of each node with one daughter has moved to a new tip of length 0.

    RevBayes writes sampled ancestors as such nodes. If all tips have numbers for names, so may they.
    """
    is_numbered = all(tree.label[tip].isdecimal() for tip in tree.tips())
    named = {
        node
        for node in tree.with_one_daughter()
        if _is_name(tree.label[node]) or (is_numbered and tree.label[node].isdecimal())
    }
    if not named or not any(tree.length):
        return tree
    changed, place = tree._replace(parent=[], label=[], length=[]), {-1: -1}
    for node, (parent, label, length) in enumerate(zip(tree.parent, tree.label, tree.length, strict=True)):
        place[node], is_named = len(changed.parent), node in named
        changed.parent.extend([place[parent], place[node]] if is_named else [place[parent]])
        changed.label.extend(["", label] if is_named else [label])
        changed.length.extend([length, "0"] if is_named else [length])
    return changed


def unique_labels(tree: ParsedTree, tips: list[int], extinct: list[bool]) -> list[str]:
    """A distinct label for each node. Tips and clades keep their names, and others get `n<id>` or `e<id>`."""
    _refuse_repeated_names(tree, tips)
    counts, is_tip = Counter(tree.label), set(tips)
    labels = [
        label if node in is_tip or (label and counts[label] == 1 and _is_name(label)) else ""
        for node, label in enumerate(tree.label)
    ]
    # Among labels that all look like ours, a living tip called `e1` would be read back as extinct.
    misleads = any(labels[tip][:1] == "e" and _OWN.fullmatch(labels[tip]) for tip in tips if not extinct[tip])
    taken = set(labels)
    for node, label in enumerate(labels):
        if not label:
            label = f"{'ne'[extinct[node]]}{node}{'_' * misleads}"
            while label in taken:
                label += "_"
            labels[node] = label
    return labels


_COUNTS = re.compile(r"\A[ \t]*[0-9]+([ \t]+[0-9]+)?(?=[ \t]*[\r\n]\s*\()")  # PAML's and PHYLIP's first line
FateRows = Iterator[tuple[str, str]]  # the label and the fate of each tip, tree after tree


def _written(text: str) -> Iterator[ParsedTree]:
    """The trees of Newick or NEXUS text, parsed one at a time."""
    tokens = Tokens(_COUNTS.sub("", text))
    yield from nexus_trees(tokens) if tokens.text.upper() == "#NEXUS" else newick_trees(tokens)


def inferred_trees(text: str, source: str) -> list[ParsedTree]:
    """The trees of a text that need no root, dates or lengths. Their tips must have distinct names."""
    trees: list[ParsedTree] = []
    try:
        for tree in _written(text):
            _refuse_repeated_names(tree, tips := tree.tips())
            if not all(tree.label[tip] for tip in tips):
                raise ValueError("it has a tip without a name")
            for node in (node for node, length in enumerate(tree.length) if length):
                _length(tree, node)
            trees.append(tree)
    except ValueError as error:
        raise ValueError(f"{source}, tree {len(trees) + 1:,}: {error}") from None
    if not trees:
        raise ValueError(f"{source} has no trees")
    return trees


def _known_fates(tree: ParsedTree, ids: list[int] | None, table: FateRows | None) -> dict[int, int]:
    """The stated fates of tips: from the next rows of an export's table, or else from the labels `e<id>`."""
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
    tree: ParsedTree, ids: list[int] | None, known: dict[int, int], ragged: str | None, negative: str | None
) -> dict[str, np.ndarray]:
    """The stored columns of one tree's nodes: in order of id if it has ids, and else in preorder."""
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


def _part(trees: list[dict[str, np.ndarray]], is_sampled: bool) -> Part:
    """A part with the same columns as simulated trees have, and a table of nodes in place of the log."""
    offsets = offsets_of(np.array([len(tree["end"]) for tree in trees]))
    nodes = Table(offsets, {name: np.concatenate([tree[name] for tree in trees]) for name in trees[0]})

    def count(fate: int) -> np.ndarray:
        return np.add.reduceat(nodes["fate"] == fate, offsets[:-1], dtype=np.int64)

    columns: dict[str, np.ndarray] = {
        "replicate": np.arange(len(trees), dtype=np.int64),
        "status": np.zeros(len(trees), np.int8),
        "attempts": np.ones(len(trees), np.int64),
        **tip_counts(nodes, is_sampled or bool((nodes["fate"] > EXTANT).any())),
        "age": np.maximum.reduceat(nodes["end"], offsets[:-1]),
        "speciation": count(SPECIATION),
        "extinction": count(EXTINCT),
    }
    return Part(columns, {GIVEN: nodes})


def _warn_of_gaps(text: str, source: str, starts: list[int]) -> None:
    """Warn of empty lines among exported trees. Each stands for a replicate, so skipping it shifts ids."""
    lines = text.splitlines()[: starts[-1]]
    if (empty := lines.count("")) and empty + len(starts) == len(lines):
        warnings.warn(
            f"{source}: {empty:,} empty lines, from line {lines.index('') + 1:,} on, are skipped. "
            "In an export they stand for replicates without a tree, so later trees now have lower ids",
            stacklevel=5,
        )


def _warn_of_serial_samples(source: str, part: Part) -> None:
    """Warn if each tree has several tips and only one of them is extant, as a tree of serial samples has."""
    extant, extinct = part.columns["n_extant"], part.columns["extinction"]
    if ((extant == 1) & (extinct >= 3)).all():
        warnings.warn(
            f"{source}: only 1 of {1 + extinct[0]:,} tips reaches the present, and the others get no "
            'sequences and count in no statistic. If they are samples or fossils, give ragged="sampled"',
            stacklevel=5,
        )


def part_of(
    text: str, source: str, ragged: str | None, negative: str | None, fates: FateRows | None = None
) -> Part:
    """Read Newick or NEXUS text into a part, with a replicate for each tree.

    Args:
        source: What messages call the text.
        ragged, negative: As in `read_trees`.
        fates: The rows of the table of fates that was exported with these trees, if there is one.
    """
    trees, exported = [], []
    try:
        for tree in map(_ancestors_as_tips, _written(text)) if ragged == "sampled" else _written(text):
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
    part = _part(trees, ragged == "sampled")
    if ragged == "extinct":
        _warn_of_serial_samples(source, part)
    return part
