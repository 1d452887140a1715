"""What the checks found, before it is judged."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scipy import special

from zombi_jax.verdicts import NOT_APPLICABLE, PASSED

RATES, SELECTION, STATES, TIME = "rates", "event selection", "state changes", "time accounting"


class Comparison(NamedTuple):
    """One number against its expected value.

    Attributes:
        p_value: For this comparison alone, with no allowance for the others.
        precision: The standard error of the relative error that it estimates.
    """

    label: str
    observed: float
    expected: float
    standard_error: float
    p_value: float
    precision: float

    @property
    def score(self) -> float:
        """The residual as a standard normal score."""
        size = -float(special.ndtri(max(self.p_value, 1e-300) / 2))
        return math.copysign(size, self.observed - self.expected)


@dataclass(frozen=True, repr=False)
class Check:
    """One check.

    Attributes:
        p_value: For all its comparisons together. It is 0 or 1 for a rule that must hold exactly.
        summary: Its main comparisons. The first gives `observed`, `expected` and `standard_error`.
        details: Finer comparisons, such as those of each stratum.
        tests: How many independent scores `p_value` rests on. 0 if the check is not statistical.
        quantiles: For holding times, expected and observed quantiles of the exposure.
        detectable: The smallest relative error that it would catch nine times in ten.
    """

    p_value: float
    summary: Sequence[Comparison]
    details: Sequence[Comparison] = ()
    tests: int = 0
    applies: bool = True
    quantiles: Sequence[tuple[float, float]] = ()
    verdict: str = ""
    detectable: float = math.nan

    @property
    def passed(self) -> bool:
        """False if it failed, and also if it had too little data."""
        return self.verdict in (PASSED, NOT_APPLICABLE)

    @property
    def observed(self) -> float:
        return self.summary[0].observed

    @property
    def expected(self) -> float:
        return self.summary[0].expected

    @property
    def standard_error(self) -> float:
        return self.summary[0].standard_error

    def worst(self, count: int) -> list[Comparison]:
        """The comparisons with the lowest p-values."""
        rows = [*self.summary, *self.details]
        return sorted(rows, key=lambda row: (row.p_value, -abs(row.observed - row.expected)))[:count]

    def __repr__(self) -> str:
        return f"<Check: {self.verdict}, p = {self.p_value:.3g}>"


class Fault(NamedTuple):
    """Where a fault probably lies, and why. It is reported if the check of that name fails."""

    check: str
    area: str
    reason: str


class Findings(NamedTuple):
    """Checks that are yet to be judged, with the fault that each would point to."""

    checks: dict[str, Check]
    faults: list[Fault]
    events: int

    def __or__(self, other: "Findings") -> "Findings":
        return Findings(
            self.checks | other.checks, self.faults + other.faults, max(self.events, other.events)
        )

    def of_case(self, case: str) -> "Findings":
        """With the name of a case before that of each check."""
        checks = {f"{case}: {name}": check for name, check in self.checks.items()}
        return Findings(checks, [x._replace(check=f"{case}: {x.check}") for x in self.faults], self.events)
