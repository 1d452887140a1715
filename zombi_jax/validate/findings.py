"""What the checks find: comparisons of single numbers, checks that combine them, and probable faults.

Findings have p-values but no verdicts yet. `report.judge` gives those, once it knows how many checks there
are.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scipy import special

from zombi_jax.verdicts import NOT_APPLICABLE, PASSED

# The areas of a simulator in which a fault may lie.
RATES, SELECTION, STATES, TIME = "rates", "event selection", "state changes", "time accounting"


class Comparison(NamedTuple):
    """One observed number beside its expected value.

    Attributes:
        label: What the number is.
        observed: The value in the simulation.
        expected: The value that a correct simulator has on average.
        standard_error: The standard error of the difference between them.
        p_value: That of this comparison alone, with no allowance for there being others.
        precision: How well it can measure a relative error in the simulator, as a standard error.
    """

    label: str
    observed: float
    expected: float
    standard_error: float
    p_value: float
    precision: float

    @property
    def score(self) -> float:
        """The standard normal score that has the same p-value, and the sign of `observed - expected`."""
        size = -float(special.ndtri(max(self.p_value, 1e-300) / 2))
        return math.copysign(size, self.observed - self.expected)


@dataclass(frozen=True, repr=False)
class Check:
    """The result of one check, such as that of the holding times. It may rest on many comparisons.

    Attributes:
        p_value: That of all its comparisons together. For a rule that must hold exactly, it is 0 or 1.
        summary: Its main comparisons. The first gives `observed`, `expected` and `standard_error`.
        details: Finer comparisons, such as those within each state.
        tests: The number of independent scores that `p_value` rests on, or 0 if the check is not statistical.
        applies: False if there was nothing to test, as when no event had a choice of channels.
        quantiles: For holding times, the expected and observed quantiles of total rate x holding time.
        verdict: "passed", "FAILED", "too little data" or "not applicable".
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
        """Whether it passed or had nothing to test. It is False too if there was too little data."""
        return self.verdict in (PASSED, NOT_APPLICABLE)

    @property
    def observed(self) -> float:
        """The observed value of the first main comparison."""
        return self.summary[0].observed

    @property
    def expected(self) -> float:
        """The expected value of the first main comparison."""
        return self.summary[0].expected

    @property
    def standard_error(self) -> float:
        """The standard error of the first main comparison."""
        return self.summary[0].standard_error

    def worst(self, count: int) -> list[Comparison]:
        """The comparisons with the lowest p-values, the lowest first.

        Args:
            count: The most comparisons to return.
        """
        rows = [*self.summary, *self.details]
        return sorted(rows, key=lambda row: (row.p_value, -abs(row.observed - row.expected)))[:count]

    def __repr__(self) -> str:
        return f"<Check: {self.verdict}, p = {self.p_value:.3g}>"


class Fault(NamedTuple):
    """A guess at what is wrong with a simulator, which is reported if its check fails.

    Attributes:
        check: The name of that check.
        area: "rates", "event selection", "state changes" or "time accounting".
        reason: The evidence, in words.
    """

    check: str
    area: str
    reason: str


class Findings(NamedTuple):
    """Checks that have no verdict yet, the faults that they would point to, and the events behind them.

    `|` joins two sets of findings about the same events.
    """

    checks: dict[str, Check]
    faults: list[Fault]
    events: int

    def __or__(self, other: "Findings") -> "Findings":
        return Findings(
            self.checks | other.checks, self.faults + other.faults, max(self.events, other.events)
        )

    def of_case(self, case: str) -> "Findings":
        """The same findings, with the name of a case put before the name of each check."""
        checks = {f"{case}: {name}": check for name, check in self.checks.items()}
        return Findings(checks, [x._replace(check=f"{case}: {x.check}") for x in self.faults], self.events)
