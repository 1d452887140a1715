"""The four checks of single steps, and the guesses at the fault behind one that fails.

They are `bookkeeping`, `holding_time`, `event_type` and `independence`. All work on the sums of `sums.py`,
whose docstring defines an interval's exposure.
"""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from zombi_jax.results.trace import Trace
from zombi_jax.validate.findings import RATES, SELECTION, STATES, TIME, Check, Comparison, Fault, Findings
from zombi_jax.validate.scores import (
    LEAST_VARIANCE,
    Cells,
    combined,
    compare,
    contrasts,
    evidence,
    overall,
    rule,
    two_sided,
    without_common_shift,
)
from zombi_jax.validate.strata import AFTER_HORIZON
from zombi_jax.validate.sums import EDGES, Breach, StepSums

_AREAS = {Breach.PROPENSITY: RATES, Breach.TOTAL: RATES, Breach.ZERO_RATE: SELECTION}
_HINTS = {
    Breach.TOTAL: ". If the numbers were rounded, raise the tolerance",
    Breach.ZERO_RATE: ". Channels count from 0",
    Breach.CLOCK: ". `time` is the end of an interval. If the numbers were rounded, raise the tolerance",
}


def bookkeeping_faults(sums: StepSums, rules: Mapping[Breach, str]) -> list[Fault]:
    """A fault for each rule of bookkeeping that some row breaks. `rules` has each rule in words."""
    faults = []
    for breach, (rows, number, replicate) in sorted(sums.violations.items()):
        where = "" if replicate is None else f", in replicate {replicate}"
        reason = (
            f"{rules[breach]} in {rows:,} of the rows, first in row {number:,}{where}{_HINTS.get(breach, '')}"
        )
        faults.append(Fault("bookkeeping", _AREAS.get(breach, TIME), reason))
    return faults


def holding_fault(sums: StepSums) -> Fault:
    """Of four explanations of wrong holding times, the one that has the most evidence."""
    hazards, first = sums.hazards, len(AFTER_HORIZON)
    after, others = hazards.at(slice(first)).sum(1), hazards.at(slice(first, None)).sum(1)
    whole = others.sum()
    ratio = float(whole.observed / max(whole.expected, 1e-300))
    # What follows a horizon is judged against the rest, so that an error in all rates is not blamed on it.
    carried = after._replace(expected=after.expected * ratio).scores()[after.variance > 0]
    worst = sums.strata.labels[first + int(np.abs(others.scores()).argmax())]
    options = [
        (evidence(overall(others)), RATES, f"events come at {ratio:.4g} times the sum of the propensities"),
        (
            evidence(contrasts(others)),
            RATES,
            f"the total rate is wrong in some states, most clearly in {worst}",
        ),
        (evidence(carried), TIME, "waits after a horizon are wrong, as if a draw were carried across it"),
        (evidence(contrasts(hazards.sum(0))), TIME, "the holding times are not exponential"),
    ]
    _, area, reason = max(options)
    return Fault("holding_time", area, reason + censoring_hint(sums))


def censoring_hint(sums: StepSums) -> str:
    """A sentence to add to a fault if the trace seems to lack its censored intervals, or else "".

    Those are the intervals that a horizon cut short. Without them waits look too short, which can pass for
    any other fault.
    """
    whole = sums.hazards.sum()
    hint = ". No row is censored: if runs stop at a set time, add their last intervals, with channel -1"
    return hint if sums.events == sums.rows and whole.observed > whole.expected else ""


def _prefers(
    own: Float[np.ndarray, " row"], other: Float[np.ndarray, " row"], wait: Float[np.ndarray, " row"]
) -> bool:
    """Whether the waits clearly fit the `other` total rates better than their `own`, or a blend of the two.

    The fit is the exponential likelihood, with a factor common to all the rates left free.
    """

    def fit(blend: float) -> np.ndarray:
        exposure = own * (other / own) ** blend * wait
        return np.log(exposure / exposure.mean())

    gain = fit(1) - fit(0)
    low, near, high = (fit(blend).sum() for blend in (0.3, 1, 2))
    return bool(gain.sum() > 6 * np.sqrt((gain**2).sum()) and near > max(low, high))


def shifted_state(sample: Trace) -> str | None:
    """Look for rates that are off by one row, and return the reason for that fault if there are.

    They are if the total rate of the next row, or of the previous one, explains each wait far better than
    that of its own.
    """
    wait, fired = sample.holding_time, ~sample.censored
    linked = fired[:-1] & (
        True if sample.replicate is None else sample.replicate[1:] == sample.replicate[:-1]
    )
    reasons = {
        1: "waits follow the rates of the state after the event, and not those before it",
        -1: "waits follow the rates of the row before, as if the post-event state had been recorded, "
        "or the rates were not brought up to date",
    }
    with np.errstate(all="ignore"):
        total = sample.propensities.sum(axis=1)
        positive = np.isfinite(np.log(total))
        for shift, reason in reasons.items():
            rows = np.flatnonzero(linked & positive[1:] & positive[:-1]) + (shift < 0)
            rows = rows[fired[rows] & np.isfinite(np.log(wait[rows]))]
            if rows.size and _prefers(total[rows], total[rows + shift], wait[rows]):
                return reason
    return None


_RULES = {
    Breach.PROPENSITY: "a propensity is negative or not finite",
    Breach.TOTAL: "the total is not the sum",
    Breach.ZERO_RATE: "a channel of rate zero fires",
    Breach.HOLDING_TIME: "a holding time is negative or not finite",
    Breach.CLOCK: "holding times do not add up to the clock",
}
_LONG = int(np.searchsorted(EDGES, 0.75))  # the first bin of the longer half of the holding times


def _bin_label(index: int) -> str:
    """The label of a bin of exposure, on the scale on which a correct simulator's waits are uniform."""
    low, high = -np.expm1(-np.append(EDGES, np.inf)[[index, index + 1]])
    return f"1 - exp(-a0 tau) from {low:.4g} to {high:.4g}"


def _tests(families: list[np.ndarray]) -> int:
    """How many tests the most telling score shares the level with: one for each family that has scores."""
    return max(1, sum(len(scores) > 0 for scores in families))


def _bookkeeping(sums: StepSums) -> Check:
    """Check the rules that every row must obey exactly."""
    rows = [rule(_RULES[breach], violation.rows) for breach, violation in sums.violations.items()]
    broken = sum(row.observed for row in rows)
    return Check(float(not broken), [rule("breaches of any rule", broken)], rows)


def _holding_time(sums: StepSums) -> Check:
    """Check that there is one event per unit of exposure: overall, in each stratum, and in each bin."""
    by_stratum, by_bin = sums.hazards.sum(1), sums.hazards.sum(0)
    families = [overall(by_bin), contrasts(by_stratum), contrasts(by_bin)]
    events, exposure = (float(x) for x in by_bin.sum()[:2])
    error = exposure**-0.5 if exposure else np.inf
    estimate = events / exposure if exposure else np.nan
    rate = Comparison("rate / predicted rate", estimate, 1.0, error, float(by_bin.sum().p_values()), error)
    # The Nelson-Aalen estimate of the cumulative hazard, which allows for censoring.
    known = int(np.argmin(np.append(by_bin.expected[:-1][::-1].cumsum()[::-1] >= 10, False)))
    hazard = np.cumsum(
        by_bin.observed[:known] / np.maximum(by_bin.expected[:known], 1e-300) * np.diff(EDGES)[:known]
    )
    return Check(
        combined(families, by_stratum, by_bin),
        [rate],
        compare(by_stratum, lambda stratum: f"events in {sums.strata.labels[stratum]}")
        + compare(by_bin, lambda index: f"events with {_bin_label(index)}"),
        _tests(families),
        quantiles=list(zip(hazard.tolist(), EDGES[1:].tolist(), strict=False)),
    )


def _has_choice(sums: StepSums) -> bool:
    """Whether there is a choice of channels to test. There is none if each event had only one possible."""
    return len(sums.channels) > 1 and bool(not sums.events or sums.choices.variance.any())


def _event_type(sums: StepSums) -> Check:
    """Check that channels fire in proportion to their propensities, overall and in each stratum."""
    choices, shares, names = sums.choices.sum(1), sums.shares.sum(1), sums.channels
    columns = [choices.at(slice(None), channel) for channel in range(len(names) - 1)]
    families = [np.concatenate([np.empty(0), *map(scores, columns)]) for scores in (overall, contrasts)]
    return Check(
        combined(families, shares, shares.sum(0)),
        compare(shares.sum(0), lambda channel: f"channel {names[channel]}", keep_all=True),
        compare(
            shares, lambda stratum, channel: f"channel {names[channel]} in {sums.strata.labels[stratum]}"
        ),
        _tests(families) * max(1, len(families[0])),
        _has_choice(sums),
    )


def _short_against_long(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Contrast the short holding times with the long ones, in cells whose second axis is that of the bins.

    Returns the scores, and the statistical information in each. That is 0 where a score cannot be trusted.
    """
    short, long = cells.at(slice(None), slice(_LONG)).sum(1), cells.at(slice(None), slice(_LONG, None)).sum(1)
    weight = short.variance / np.maximum(short.variance + long.variance, 1e-300)
    scores = short.scores() * np.sqrt(1 - weight) - long.scores() * np.sqrt(weight)
    trusted = np.minimum(short.variance, long.variance) >= LEAST_VARIANCE
    return scores, np.where(trusted, weight * long.variance, 0)


def _independence(sums: StepSums) -> Check:
    """Check that the choice of channel does not depend on the holding time."""
    choices, names = sums.choices, sums.channels
    by_bin, (scores, information) = choices.sum(0), _short_against_long(choices)
    over_bins, over_strata = [np.empty(0)], [np.empty(0)]
    for channel in range(len(names) - 1):
        over_bins.append(contrasts(by_bin.at(slice(None), channel)))
        used = information[:, channel] > 0
        over_strata.append(without_common_shift(scores[used, channel], information[used, channel]))
    families = [np.concatenate(over_bins), np.concatenate(over_strata)]

    # Expected counts allow for each channel's overall excess, which is for `event_type` to judge.
    shares = sums.shares.sum(0)
    whole, short = shares.sum(0), shares.at(slice(_LONG)).sum(0)
    weight = shares.variance / np.maximum(whole.variance, 1e-300)
    expected = shares.expected + weight * (whole.observed - whole.expected)
    within = shares._replace(expected=expected, variance=shares.variance * (1 - weight))
    error = np.sqrt(short.variance * (1 - weight[:_LONG].sum(0)).clip(0))
    short_expected, summary = expected[:_LONG].sum(0), []
    for index, name in enumerate(names):
        count, mean, spread = (float(x[index]) for x in (short.observed, short_expected, error))
        p_value = float(two_sided(np.array((count - mean) / spread))) if spread else 1.0
        precision = 0.5 / spread if spread else np.inf
        summary.append(
            Comparison(f"channel {name} after a short wait", count, mean, spread, p_value, precision)
        )
    details = compare(within, lambda index, channel: f"channel {names[channel]} with {_bin_label(index)}")
    tests = _tests(families) * max(1, len(families[0]))
    return Check(combined(families), summary, details, tests, _has_choice(sums))


def step_findings(sums: StepSums, sample: Trace) -> Findings:
    """The four checks of a trace's sums. `sample` is some consecutive rows, which help to locate a fault."""
    checks = {
        "bookkeeping": _bookkeeping(sums),
        "holding_time": _holding_time(sums),
        "event_type": _event_type(sums),
        "independence": _independence(sums),
    }
    worst = checks["event_type"].worst(1)[0]
    faults = [
        *bookkeeping_faults(sums, _RULES),
        holding_fault(sums),
        Fault(
            "event_type",
            SELECTION,
            f"channels are not taken in proportion to their propensities: {worst.label} fired "
            f"{worst.observed:,.0f} times, where {worst.expected:,.1f} were expected",
        ),
        Fault(
            "independence", SELECTION, "the channel depends on the holding time, as if one draw served both"
        ),
    ]
    if min(check.p_value for check in checks.values()) < 0.05 and (reason := shifted_state(sample)):
        faults = [Fault(name, STATES, reason + censoring_hint(sums)) for name in checks]
    return Findings(checks, faults, sums.events)
