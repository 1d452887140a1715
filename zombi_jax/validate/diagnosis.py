"""Where the fault behind a failed check of steps probably lies."""

from collections.abc import Mapping

import numpy as np

from zombi_jax.results.trace import Trace
from zombi_jax.validate.report import RATES, SELECTION, TIME, Fault
from zombi_jax.validate.scores import contrasts, evidence, overall
from zombi_jax.validate.strata import AFTER_HORIZON
from zombi_jax.validate.sums import Breach, StepSums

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
        (evidence(contrasts(hazards.sum(0), in_order=True)), TIME, "the holding times are not exponential"),
    ]
    _, area, reason = max(options)
    if sums.events == sums.rows and ratio > 1:
        reason += (
            ". No row is censored: if runs stop at a set time, add their last intervals, with channel -1"
        )
    return Fault("holding_time", area, reason)


def shifted_state(sample: Trace) -> str | None:
    """If the propensities of a neighbouring row explain the steps far better than their own, say so."""
    rates, fired = sample.propensities, ~sample.censored
    linked = fired[:-1] & (
        True if sample.replicate is None else sample.replicate[1:] == sample.replicate[:-1]
    )
    reasons = {
        1: "steps follow the rates of the state after the event, and not those before it",
        -1: "steps follow the rates of the row before, as if the post-event state had been recorded, "
        "or the rates were not brought up to date",
    }
    for shift, reason in reasons.items():
        rows = np.flatnonzero(linked) + (shift < 0)
        rows = rows[fired[rows]]
        with np.errstate(all="ignore"):
            own, other = rates[rows], rates[rows + shift]
            totals, wait = (own.sum(axis=1), other.sum(axis=1)), sample.holding_time[rows]
            taken = [
                x[np.arange(len(rows)), sample.channel[rows]] / total
                for x, total in zip((own, other), totals, strict=True)
            ]
            gains = [np.log(totals[1] / totals[0]) - (totals[1] - totals[0]) * wait]
            # The next state depends on the channel, so only the row before can be asked to predict it.
            gains += [np.log(taken[1] / taken[0]).clip(max=20)] * (shift < 0)
        for gain in gains:
            gain = gain[~np.isnan(gain)].clip(-50, 50)
            if gain.sum() > 6 * np.sqrt((gain**2).sum()) > 0:
                return reason
    return None
