"""What a validation found, and how it is judged."""

import json
import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from zombi_jax.io.files import written_whole

LEVEL = 1e-6
POWER = 0.9
PASSED, FAILED, TOO_LITTLE, NOT_APPLICABLE = "passed", "FAILED", "too little data", "not applicable"
RATES, SELECTION, STATES, TIME = "rates", "event selection", "state changes", "time accounting"
_MOST_DETECTABLE = math.log(2)  # a check that could miss a twofold error has too little data
_MOST_ROWS = 12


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


def _cell(number: float, digits: int = 6) -> str:
    if not math.isfinite(number):
        return "-"
    return f"{number:,.0f}" if 10**digits <= abs(number) < 1e15 else f"{number:,.{digits}g}"


@dataclass(frozen=True, repr=False)
class Report:
    """The checks by name. A correct simulator fails any of them with a chance of at most `level`.

    Attributes:
        faults: Where the fault probably lies, most likely first. Empty if no check failed.
    """

    checks: Mapping[str, Check]
    faults: Sequence[Fault]
    events: int
    level: float
    about: Mapping[str, str] = field(default_factory=dict)

    HEADER = ("check", "observed", "expected", "std. error", "p-value", "detects", "verdict")

    @property
    def verdict(self) -> str:
        """One of `passed`, `FAILED` and `too little data`."""
        verdicts = {check.verdict for check in self.checks.values()}
        return next((verdict for verdict in (FAILED, TOO_LITTLE) if verdict in verdicts), PASSED)

    @property
    def passed(self) -> bool:
        """False if a check failed, and also if one had too little data."""
        return self.verdict == PASSED

    @property
    def headline(self) -> str:
        return f"Validation of {self.events:,} events: {self.verdict} (false-alarm level {self.level:g})"

    def line(self, name: str) -> list[str]:
        """The cells of a check's line in the table."""
        check = self.checks[name]
        return [name, *self._numbers(check.summary[0], check.p_value, check.detectable), check.verdict]

    def detail(self, name: str, row: Comparison) -> list[str]:
        """The cells of one comparison's line."""
        check = self.checks[name]
        detectable = row.precision * _margin(check, _share(self.checks, self.level))
        note = TOO_LITTLE if detectable > _MOST_DETECTABLE else ""
        return [row.label, *self._numbers(row, row.p_value, detectable), note]

    @staticmethod
    def _numbers(row: Comparison, p_value: float, detectable: float) -> list[str]:
        percent = f"{100 * detectable:.2g}%" if 0 < detectable < 0.99 else "-"
        return [
            _cell(row.observed),
            _cell(row.expected),
            _cell(row.standard_error, 3),
            f"{p_value:.2g}",
            percent,
        ]

    def __repr__(self) -> str:
        lines = [list(self.HEADER)]
        for name, check in self.checks.items():
            lines.append(self.line(name))
            rows = list(check.summary[:_MOST_ROWS]) if len(check.summary) > 1 and " " not in name else []
            rows += [row for row in check.worst(3) if check.verdict == FAILED and row not in rows]
            for row in rows:
                label, *cells = self.detail(name, row)
                lines.append([f"  {label if len(label) <= 60 else label[:57] + '...'}", *cells])
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        table = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), verdict]).rstrip()
            for name, *numbers, verdict in lines
        ]
        notes = [f"Probable fault in {fault.area} ({fault.check}): {fault.reason}" for fault in self.faults]
        return "\n".join(
            [self.headline, *table, *(textwrap.fill(note, 110, subsequent_indent="  ") for note in notes)]
        )

    def to_dict(self) -> dict[str, Any]:
        """Everything in it, as plain values that suit JSON. What is not a finite number is None."""
        checks = {
            name: asdict(check)
            | {key: getattr(check, key) for key in ("passed", "observed", "expected", "standard_error")}
            for name, check in self.checks.items()
        }
        return _plain(
            asdict(replace(self, checks={}))
            | {"verdict": self.verdict, "passed": self.passed, "checks": checks}
        )

    def write_json(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Save it as JSON."""
        with written_whole(path, overwrite) as draft:
            draft.write_text(json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n", "utf-8")

    def write_html(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Save it as one page with plots, which needs no other file and no network."""
        from zombi_jax.validate.page import page_of

        with written_whole(path, overwrite) as draft:
            draft.write_text(page_of(self), "utf-8")


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _share(checks: Mapping[str, Check], level: float) -> float:
    """The level of one check."""
    return level / max(1, sum(check.tests > 0 and check.applies for check in checks.values()))


def _margin(check: Check, share: float) -> float:
    """How many standard errors an error needs, to be caught with the chance `POWER`."""
    return float(special.ndtri(POWER) - special.ndtri(share / (2 * max(1, check.tests))))


def checked_level(level: Any) -> float:
    """Check a false-alarm level."""
    if not 0 < float(level) < 1:
        raise ValueError(f"level is the chance of a false alarm, so it must be between 0 and 1, not {level}")
    return float(level)


def judge(findings: Findings, level: float, about: Mapping[str, str] | None = None) -> Report:
    """Give each check its verdict, so that they share one false-alarm level."""
    share, checks = _share(findings.checks, level), {}
    for name, check in findings.checks.items():
        detectable = math.nan
        if check.tests and check.applies:
            detectable = min(row.precision for row in check.summary) * _margin(check, share)
        verdict = TOO_LITTLE if detectable > _MOST_DETECTABLE else PASSED if check.applies else NOT_APPLICABLE
        checks[name] = replace(
            check, verdict=FAILED if check.p_value < share else verdict, detectable=detectable
        )
    faults: dict[tuple[str, str], Fault] = {}
    for fault in findings.faults:
        if checks[fault.check].verdict == FAILED:
            faults.setdefault((fault.check.rpartition(": ")[0], fault.area), fault)
    return Report(checks, list(faults.values()), findings.events, level, about or {})
