"""The times and fates of the nodes of a tree that is read."""

import math

import numpy as np

from zombi_jax.io.newick import Written
from zombi_jax.species.fates import EXTANT, EXTINCT, SPECIATION, UNSAMPLED

_ROUNDING = 1e-5  # of a tree's height. Rounded lengths spread the tips of published trees by up to 2e-6.
_MOST_NAMED = 5


def _called(tree: Written, node: int) -> str:
    """Words for a node. An inner one is told by a tip, since its own label may be a support value."""
    tip = next(tip for tip in tree.tips() if tip >= node)
    name = f"tip {tree.label[tip]!r}" if tree.label[tip] else "a tip without a name"
    return name if tip == node else f"a clade that starts with {name}" if node else "the root"


def _length(tree: Written, node: int) -> float:
    text = tree.length[node]
    try:
        length = float(text) if "_" not in text else math.nan
    except ValueError:
        length = math.nan if text or node else 0.0
    if abs(length) < math.inf:
        return length + 0.0
    branch = f"the branch to {_called(tree, node)}"
    if not text:
        raise ValueError(f"{branch} is missing its length")
    raise ValueError(f"{branch} has the length {text!r:.60}, which is not a finite number")


def _depths(tree: Written, lengths: list[float]) -> list[float]:
    depths = list(lengths)
    for node in range(1, len(tree.parent)):
        depths[node] += depths[tree.parent[node]]
    if max(depths) == math.inf or min(depths) == -math.inf:
        raise ValueError("its branch lengths add up to more than a floating-point number holds")
    return depths


def _collapsed(tree: Written, lengths: list[float]) -> list[float]:
    """Lengths of at least 0 that leave all tips at their dates.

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


def lengths_of(tree: Written, negative: str | None) -> list[float]:
    """The length of the branch to each node. A negative one becomes 0 if it is rounding, or if asked for."""
    if not any(tree.length):
        raise ValueError("its branch lengths are missing, and a simulation needs them")
    lengths = [_length(tree, node) for node in range(len(tree.parent))]
    if (shortest := min(lengths)) >= 0:
        return lengths
    depths, node = _depths(tree, lengths), lengths.index(shortest)
    if negative is None and -shortest > _ROUNDING * (max(depths) - depths[0]):
        raise ValueError(
            f"the branch to {_called(tree, node)} has the negative length {tree.length[node]}; "
            'negative="collapse" (--negative collapse on the command line) makes such branches 0 long, '
            "and keeps the tips' dates"
        )
    return _collapsed(tree, lengths)


def _ragged_error(tree: Written, short: np.ndarray, gaps: np.ndarray, height: float) -> ValueError:
    worst = short[np.argsort(-gaps[short], kind="stable")[:_MOST_NAMED]]
    named = ", ".join(f"{tree.label[tip] or '(no name)'!r} by {gaps[tip]:.4g}" for tip in worst)
    more = f" and {len(short) - len(worst):,} more" if len(short) > len(worst) else ""
    advice = (
        "It is marked [&U], for unrooted; root it and date it, or else delete the mark"
        if tree.unrooted
        else 'If they died out, give ragged="extinct"; to lengthen them to the present, give ragged="extend" '
        "(--ragged on the command line)"
    )
    advice += (
        '. If its lengths are substitutions and not time, give ragged="keep" for sequences, or date the tree'
    )
    return ValueError(
        f"it is not ultrametric: {len(short):,} of its {len(tree.tips()):,} tips stop short of the present, "
        f"by up to {100 * gaps[worst[0]] / height:.3g}% of its height of {height:.6g}: "
        f"{named}{more}. {advice}"
    )


def ends_and_fates(
    tree: Written, lengths: list[float], tips: list[int], known: dict[int, int], ragged: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """When and how each node ends. The deepest tip is the present, and `known` has some tips' fates."""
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
    if ragged == "extinct":
        fate[short] = EXTINCT
    end[(fate == EXTANT) | ((fate == UNSAMPLED) & is_at_present)] = age
    return end, fate
