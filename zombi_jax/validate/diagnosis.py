"""Where the fault behind a failed check of steps probably lies."""

from collections.abc import Mapping

import numpy as np

from zombi_jax.results.trace import Trace
from zombi_jax.validate.findings import RATES, SELECTION, TIME, Fault
from zombi_jax.validate.rows import Breach
from zombi_jax.validate.scores import contrasts, evidence, overall
from zombi_jax.validate.strata import AFTER_HORIZON
from zombi_jax.validate.sums import StepSums

_AREAS = {Breach.PROPENSITY: RATES, Breach.TOTAL: RATES, Breach.ZERO_RATE: SELECTION}
_HINTS = {
    Breach.TOTAL: ". If the numbers were rounded, raise the tolerance",
    Breach.ZERO_RATE: ". Channels count from 0",
    Breach.CLOCK: ". `time` is the end of an interval. If the numbers were rounded, raise the tolerance",
}


def bookkeeping_faults(sums: StepSums, rules: Mapping[Breach, str]) -> list[Fault]:
    """One for each rule that is broken."""
    faults = []
    for breach, (rows, number, first) in sorted(sums.offences.items()):
        where = "" if first.replicate is None else f", in replicate {first.replicate[0]}"
        reason = (
            f"{rules[breach]} in {rows:,} of the rows, first in row {number:,}{where}{_HINTS.get(breach, '')}"
        )
        faults.append(Fault("bookkeeping", _AREAS.get(breach, TIME), reason))
    return faults


def holding_fault(sums: StepSums) -> Fault:
    """The explanation of wrong holding times that has the most evidence."""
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
    """Dropping the censored intervals makes waits look short, and can pass for any other fault."""
    whole = sums.hazards.sum()
    hint = ". No row is censored: if runs stop at a set time, add their last intervals, with channel -1"
    return hint if sums.events == sums.rows and whole.observed > whole.expected else ""


def _prefers(own: np.ndarray, other: np.ndarray, wait: np.ndarray) -> bool:
    """Whether waits clearly follow the `other` total rates, up to a common factor, and not a blend."""

    def fit(blend: float) -> np.ndarray:
        exposure = own * (other / own) ** blend * wait
        return np.log(exposure / exposure.mean())

    gain = fit(1) - fit(0)
    low, near, high = (fit(blend).sum() for blend in (0.3, 1, 2))
    return bool(gain.sum() > 6 * np.sqrt((gain**2).sum()) and near > max(low, high))


def shifted_state(sample: Trace) -> str | None:
    """If the rates of a neighbouring row explain the waits far better than their own, say so."""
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
