"""`Report`: the verdicts on some checks, shown as text, as JSON, or as an HTML page with plots."""

import json
import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from html import escape
from os import PathLike
from typing import Any

import numpy as np
from scipy import special

from zombi_jax.io.files import written_whole
from zombi_jax.validate.findings import Check, Comparison, Fault, Findings
from zombi_jax.verdicts import FAILED, NOT_APPLICABLE, PASSED, TOO_LITTLE

POWER = 0.9  # the chance with which a check must catch an error for that error to count as detectable
_MOST_DETECTABLE = math.log(2)  # a check that could miss a twofold error has too little data
_MOST_ROWS = 12  # main comparisons that are printed under a check


def _cell(number: float, digits: int = 6) -> str:
    if not math.isfinite(number):
        return "-"
    return f"{number:,.0f}" if 10**digits <= abs(number) < 1e15 else f"{number:,.{digits}g}"


@dataclass(frozen=True, repr=False)
class Report:
    """The result of a validation. Print it for a table of the checks, or test `passed`.

    Attributes:
        checks: Each `Check`, by its name.
        faults: Where the simulator is probably wrong, the likeliest first. It is empty if no check failed.
        events: The number of events that were checked.
        level: The most that the chance can be of a correct simulator failing any check.
        about: What was checked, such as the model and the seed, as text.
    """

    checks: Mapping[str, Check]
    faults: Sequence[Fault]
    events: int
    level: float
    about: Mapping[str, str] = field(default_factory=dict)

    HEADER = ("check", "observed", "expected", "std. error", "p-value", "detects", "verdict")

    @property
    def verdict(self) -> str:
        """The worst verdict of any check: "FAILED", then "too little data", then "passed"."""
        verdicts = {check.verdict for check in self.checks.values()}
        return next((verdict for verdict in (FAILED, TOO_LITTLE) if verdict in verdicts), PASSED)

    @property
    def passed(self) -> bool:
        """Whether the verdict is "passed". It is False too if a check had too little data."""
        return self.verdict == PASSED

    @property
    def headline(self) -> str:
        """The first line of the printed report: the number of events, the verdict and the level."""
        return f"Validation of {self.events:,} events: {self.verdict} (false-alarm level {self.level:g})"

    def line(self, name: str) -> list[str]:
        """The row of the table for one check, as a text for each column of `HEADER`.

        Args:
            name: The name of the check.
        """
        check = self.checks[name]
        return [name, *self._numbers(check.summary[0], check.p_value, check.detectable), check.verdict]

    def detail(self, name: str, row: Comparison) -> list[str]:
        """The row of the table for one comparison, as a text for each column of `HEADER`.

        Args:
            name: The name of the check that it belongs to.
            row: The comparison.
        """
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
        """The whole report as plain values that suit JSON. A number that is not finite becomes None."""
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
        """Save the report as JSON, with the content of `to_dict`.

        Args:
            path: The file to write.
            overwrite: Whether to replace a file that exists.
        """
        with written_whole(path, overwrite) as draft:
            draft.write_text(json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n", "utf-8")

    def write_html(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Save the report as one HTML page with plots, which needs no other file and no network.

        Args:
            path: The file to write.
            overwrite: Whether to replace a file that exists.
        """
        with written_whole(path, overwrite) as draft:
            draft.write_text(page_of(self), "utf-8")


def _plain(value: object) -> Any:
    """A nested value in the types of JSON."""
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
    """The false-alarm level of each check: an equal share of the whole `level` (Bonferroni)."""
    return level / max(1, sum(check.tests > 0 and check.applies for check in checks.values()))


def _margin(check: Check, share: float) -> float:
    """How many standard errors an error needs, to be caught with the chance `POWER`."""
    return float(special.ndtri(POWER) - special.ndtri(share / (2 * max(1, check.tests))))


def checked_level(level: float) -> float:
    """A user's `level` as a float. Raises unless it is between 0 and 1."""
    if not 0 < float(level) < 1:
        raise ValueError(f"level is the chance of a false alarm, so it must be between 0 and 1, not {level}")
    return float(level)


def judge(findings: Findings, level: float, about: Mapping[str, str] | None = None) -> Report:
    """Give each check its verdict, so that the chance of any false alarm among them is at most `level`.

    Of the faults behind the failed checks, the first in each area is kept, for each case.
    """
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


_STYLE = """
body{font:15px/1.45 system-ui,sans-serif;max-width:70rem;margin:2rem auto;padding:0 1rem}
html{color:#1c1c1c;background:#fff}
h1{font-size:1.4rem}h2{font-size:1.1rem;margin-top:2rem}.wide{overflow-x:auto}
table{border-collapse:collapse;font-variant-numeric:tabular-nums;margin:.5rem 0}
td,th{padding:.2rem .7rem;text-align:right;border-bottom:1px solid #ddd}
td:first-child,th:first-child,td:last-child,th:last-child{text-align:left}
.failed{color:#b3261e;font-weight:600}.little{color:#8a5a00}.about{color:#555;overflow-wrap:anywhere}
figure{display:inline-block;margin:.5rem 1.5rem .5rem 0;width:min(100%,26rem);vertical-align:top}
figcaption{font-size:.85rem;color:#555}svg{width:100%;font-size:11px}
"""
_CLASSES = {FAILED: "failed", TOO_LITTLE: "little"}
_LEFT, _TOP, _WIDTH, _HEIGHT = 52, 10, 350, 210
_MOST_PAGE_ROWS = 40

Point = tuple[float, float, str]  # x, y, and the label that shows under the pointer


def _ticks(low: float, high: float) -> list[float]:
    """A few round numbers between `low` and `high`, to mark on an axis."""
    power = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(size * power for size in (1, 2, 5, 10) if (high - low) / (size * power) <= 7)
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _plot(
    points: Sequence[Point], lines: Sequence[tuple[float, float]], titles: tuple[str, str], caption: str
) -> str:
    """A scatter plot as an SVG figure. `lines` are straight lines behind it, by intercept and slope."""
    right = max(4, 1.04 * max(x for x, _, _ in points))  # so that the ticks are whole numbers
    heights = [y for _, y, _ in points] + [a + b * x for a, b in lines for x in (0, right)]
    margin = 0.06 * (max(heights) - min(heights))
    low, high = min(heights) - margin, max(heights) + margin

    def across(x: float) -> str:
        return f"{_LEFT + _WIDTH * x / right:.1f}"

    def up(y: float) -> str:
        return f"{_TOP + _HEIGHT * (high - y) / (high - low):.1f}"

    bottom = _TOP + _HEIGHT
    parts = [f'<rect x="{_LEFT}" y="{_TOP}" width="{_WIDTH}" height="{_HEIGHT}" fill="none" stroke="#999"/>']
    parts += [
        f'<text x="{across(x)}" y="{bottom + 14}" text-anchor="middle">{x:g}</text>' for x in _ticks(0, right)
    ]
    parts += [
        f'<text x="{_LEFT - 5}" y="{up(y)}" dy="4" text-anchor="end">{y:g}</text>' for y in _ticks(low, high)
    ]
    parts += [
        f'<path d="M{across(0)} {up(a)}L{across(right)} {up(a + b * right)}" stroke="#999" '
        f'stroke-dasharray="{4 * bool(a)}"/>'
        for a, b in lines
    ]
    parts += [
        f'<circle cx="{across(x)}" cy="{up(y)}" r="2.8" fill="#1f5fa8">'
        f"<title>{escape(label)}</title></circle>"
        for x, y, label in points
    ]
    parts.append(f'<text x="{_LEFT + _WIDTH / 2}" y="{bottom + 30}" text-anchor="middle">{titles[0]}</text>')
    parts.append(
        f'<text transform="translate(12 {_TOP + _HEIGHT / 2}) rotate(-90)" '
        f'text-anchor="middle">{titles[1]}</text>'
    )
    box = f"0 0 {_LEFT + _WIDTH + 12} {bottom + 38}"
    svg = f'<svg viewBox="{box}" role="img" aria-label="{caption}">{"".join(parts)}</svg>'
    return f"<figure>{svg}<figcaption>{caption}</figcaption></figure>"


def _plots(check: Check) -> str:
    """The figures of one check: a QQ plot if it has quantiles, and the scores of its comparisons."""
    plots = ""
    if check.quantiles:
        points = [(expected, seen, f"{seen:g}") for expected, seen in check.quantiles]
        titles = "exponential quantile", "total rate x holding time"
        plots += _plot(
            points, [(0, 1)], titles, "QQ plot, with censoring allowed for. Points should lie on the line."
        )
    # A p-value of 1 is that of a comparison with too little data.
    rows = [row for row in (*check.summary, *check.details) if row.p_value < 1]
    if check.tests and check.applies and len(rows) > 1:
        points = [(at, row.score, f"{row.label}: p = {row.p_value:.2g}") for at, row in enumerate(rows, 1)]
        caption = (
            "How far each comparison is from what is expected. By chance, one in 370 lies beyond the dashes. "
            "Of very many, only the most precise and the furthest are shown."
        )
        plots += _plot(
            points, [(-3, 0), (0, 0), (3, 0)], ("comparison", "standard errors (at most 37)"), caption
        )
    return plots


def _table(lines: list[list[str]]) -> str:
    head = "".join(f"<th>{name}</th>" for name in Report.HEADER)
    body = "".join(
        f'<tr class="{_CLASSES.get(cells[-1], "")}">'
        f"{''.join(f'<td>{escape(cell)}</td>' for cell in cells)}</tr>"
        for cells in lines
    )
    return f'<div class="wide"><table><tr>{head}</tr>{body}</table></div>'


def page_of(report: Report) -> str:
    """A report as the text of an HTML page."""
    parts = [f'<h1 class="{_CLASSES.get(report.verdict, "")}">{escape(report.headline)}</h1>']
    parts.append(
        f'<p class="about">{escape("; ".join(f"{key}: {text}" for key, text in report.about.items()))}</p>'
    )
    parts += [
        f"<p><b>Probable fault in {fault.area}</b> ({escape(fault.check)}): {escape(fault.reason)}.</p>"
        for fault in report.faults
    ]
    parts.append(_table([report.line(name) for name in report.checks]))
    parts.append(
        "<p>A check's p-value covers all its comparisons, and its other numbers are those of the first. "
        '"detects" is the smallest relative error that it would catch nine times in ten.</p>'
    )
    for name, check in report.checks.items():
        if check.tests or check.verdict == FAILED:
            rows = _table([report.detail(name, row) for row in check.worst(_MOST_PAGE_ROWS)])
            opened = " open" * (check.verdict == FAILED)
            parts.append(
                f'<h2 class="{_CLASSES.get(check.verdict, "")}">{escape(name)}: {check.verdict}</h2>'
                + _plots(check)
            )
            parts.append(
                f"<details{opened}><summary>Comparisons, lowest p-value first</summary>{rows}</details>"
            )
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        f"<title>{escape(report.headline)}</title><style>{_STYLE}</style></head>\n<body>\n"
        + "\n".join(parts)
        + "\n</body></html>\n"
    )
