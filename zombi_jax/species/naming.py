"""The labels and the order of the nodes of a tree that is read."""

import re
from collections import Counter

from zombi_jax.io.newick import Written

_OWN = re.compile(r"[ne][0-9]{1,18}")
_EXPONENT = re.compile(r"[0-9.][eE][-+]?[0-9]")
_LETTER = re.compile(r"[^\W\d_]")


def own_ids(tree: Written) -> list[int] | None:
    """The lineage ids, if every node is labelled as in an export of ours or of ZOMBI2."""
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
    """Support values, such as `0.98`, `1e-3` or `87.5/99`, have no letters."""
    return bool(_LETTER.search(_EXPONENT.sub("", label)))


def unique_labels(tree: Written, tips: list[int], extinct: list[bool]) -> list[str]:
    """The tips' names and the clades' names, and a label in the form of our own for any other node."""
    names = Counter(tree.label[tip] for tip in tips if tree.label[tip])
    if repeated := [name for name, count in names.items() if count > 1]:
        more = f", and {len(repeated) - 1:,} more names are duplicated" if repeated[1:] else ""
        raise ValueError(f"duplicate tip name: {names[repeated[0]]:,} tips are called {repeated[0]!r}{more}")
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
