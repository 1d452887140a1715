"""A report as one HTML page, with its plots drawn in SVG."""

import math
from collections.abc import Sequence
from html import escape

from zombi_jax.validate.findings import Check
from zombi_jax.validate.report import Report
from zombi_jax.verdicts import FAILED, TOO_LITTLE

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
_MOST_ROWS = 40

Point = tuple[float, float, str]


def _ticks(low: float, high: float) -> list[float]:
    power = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(size * power for size in (1, 2, 5, 10) if (high - low) / (size * power) <= 7)
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _plot(
    points: Sequence[Point], lines: Sequence[tuple[float, float]], titles: tuple[str, str], caption: str
) -> str:
    """Points with their labels, over straight lines that are given by intercept and slope."""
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
    """The text of the page."""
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
            rows = _table([report.detail(name, row) for row in check.worst(_MOST_ROWS)])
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
