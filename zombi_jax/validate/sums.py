"""All that the checks of single steps need from a trace, as sums that add up over its chunks."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zombi_jax.results.trace import CENSORED, Trace
from zombi_jax.validate.rows import EDGES, Breach, quantities, sum_rows
from zombi_jax.validate.scores import Cells
from zombi_jax.validate.strata import Strata


class Offence(NamedTuple):
    """How many rows break a rule, and the first: its number in the trace, and the row itself."""

    rows: int
    number: int
    first: Trace


@dataclass(frozen=True)
class StepSums:
    """The sums of some rows. `table` is by stratum, bin of exposure and quantity."""

    channels: tuple[str, ...]
    strata: Strata
    table: np.ndarray
    rows: int
    events: int
    offences: dict[Breach, Offence]

    def __add__(self, later: "StepSums") -> "StepSums":
        offences = {
            rule: each._replace(number=self.rows + each.number) for rule, each in later.offences.items()
        }
        for rule, each in self.offences.items():
            offences[rule] = each._replace(rows=each.rows + (offences[rule].rows if rule in offences else 0))
        rows, events = self.rows + later.rows, self.events + later.events
        return StepSums(self.channels, self.strata, self.table + later.table, rows, events, offences)

    @property
    def hazards(self) -> Cells:
        """By stratum and bin: the events, against the exposure that all intervals spent in the bin."""
        rows, exposure, events = (x.sum(axis=2) for x in quantities(self.table)[:3])
        passed_through = rows[:, ::-1].cumsum(axis=1)[:, ::-1] - rows
        inside = np.maximum(exposure - rows * EDGES, 0)
        return Cells.poisson(events, inside + passed_through * np.append(np.diff(EDGES), 0))

    @property
    def shares(self) -> Cells:
        """By stratum, bin and channel: the events, against the sum of their probabilities."""
        events, expected, variance = quantities(self.table)[2:5]
        # For the report only, so the skewness of a binomial count is close enough.
        third = variance * (1 - 2 * expected / np.maximum(events.sum(axis=2, keepdims=True), 1))
        return Cells(events, expected, variance, third)

    @property
    def choices(self) -> Cells:
        """By stratum, bin and channel but the last: its events, against those of all later channels."""
        sums = quantities(self.table)
        return Cells(sums[2][..., :-1], *sums[5:])


def sum_steps(trace: Trace, strata: Strata, tolerance: float, skip: int = 0) -> StepSums:
    """The sums of a trace. Its first `skip` rows have been counted, and only tell what came before."""
    (cells, breaches), offences = sum_rows(trace, strata, tolerance, skip), {}
    for rule in Breach(int(np.bitwise_or.reduce(breaches))):
        found = np.flatnonzero(breaches & rule.value)
        offences[rule] = Offence(len(found), int(found[0]), trace[found[:1] + skip])
    events = int(np.count_nonzero(trace.channel[skip:] != CENSORED))
    return StepSums(tuple(trace.channels), strata, cells, len(trace) - skip, events, offences)
