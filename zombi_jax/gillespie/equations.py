"""Reads reactions such as `"S + I -> 2 I"`."""

import re
from collections import Counter

MOST_MOLECULES = 20  # of one species among the reactants
_TERM = re.compile(r"([0-9]*)\s*\*?\s*([^\W\d][\w.']*)")
_NOTHING = ("", "0", "∅", "ø")


def _side(text: str, equation: str) -> Counter[str]:
    counts = Counter[str]()
    for term in () if text.strip() in _NOTHING else text.split("+"):
        if not (match := _TERM.fullmatch(term.strip())):
            raise ValueError(
                f"cannot read {term.strip()!r} in the reaction {equation!r}: "
                "a term is a name, with or without a whole number before it"
            )
        counts[match[2]] += int(match[1] or 1)
    return counts


def parse_reaction(equation: str) -> tuple[Counter[str], Counter[str]]:
    """The reactants and the products. An empty side, or 0, is nothing."""
    if not isinstance(equation, str):
        raise TypeError(f"a reaction is a text such as 'S + I -> 2 I', not {equation!r}")
    sides = re.split(r"--?>|→", equation)
    if len(sides) != 2 or "<" in equation:
        raise ValueError(f"the reaction {equation!r} needs one '->'; write a reversible one as two reactions")
    reactants, products = (_side(side, equation) for side in sides)
    if max(reactants.values(), default=0) > MOST_MOLECULES or max(products.values(), default=0) > 10**6:
        raise ValueError(
            f"the reaction {equation!r} may take {MOST_MOLECULES} and make 1,000,000 of a species at most"
        )
    return reactants, products
