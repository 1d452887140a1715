"""Judges what the checks found, and shows it as text or JSON."""

import json
import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from os import PathLike
from typing import Any

import numpy as np
from scipy import special

from zombi_jax.io.files import written_whole
from zombi_jax.validate.findings import Check, Comparison, Fault, Findings
from zombi_jax.verdicts import FAILED, NOT_APPLICABLE, PASSED, TOO_LITTLE

POWER = 0.9
_MOST_DETECTABLE = math.log(2)  # a check that could miss a twofold error has too little data
_MOST_ROWS = 12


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
        # A p-value that is NaN fails too.
        checks[name] = replace(
            check, verdict=verdict if check.p_value >= share else FAILED, detectable=detectable
        )
    faults: dict[tuple[str, str], Fault] = {}
    for fault in findings.faults:
        if checks[fault.check].verdict == FAILED:
            faults.setdefault((fault.check.rpartition(": ")[0], fault.area), fault)
    return Report(checks, list(faults.values()), findings.events, level, about or {})
