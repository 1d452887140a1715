"""The checks of whole replicates against a generator."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from zombi_jax.validate.exact import expectations
from zombi_jax.validate.findings import RATES, SELECTION, STATES, TIME, Check, Fault, Findings
from zombi_jax.validate.paths import Paths, Target
from zombi_jax.validate.scores import Cells, combined, compare, contrasts, evidence, overall, rule
from zombi_jax.validate.spread import Spread

_MOST_SHOWN = 16


@dataclass(frozen=True)
class PathSums:
    """Sums over replicates, which add up over chunks. What was not recorded is None.

    Attributes:
        final: The replicates that end in each state.
        strays: The jumps or last states that the generator does not have.
        mistimed: The replicates whose intervals do not add up to the total time.
    """

    count: int
    events: int
    final: np.ndarray
    occupation: Spread | None
    transitions: Spread | None
    exposure: np.ndarray | None
    strays: int
    mistimed: int
    spanning: int
    first_stray: str

    def __add__(self, later: "PathSums") -> "PathSums":
        sums = {name: None if x is None else x + getattr(later, name) for name, x in vars(self).items()}
        return PathSums(**sums | {"first_stray": self.first_stray or later.first_stray})  # type: ignore[arg-type]


@dataclass(frozen=True)
class Reference:
    """A generator with the start, as a distribution, and the total time of the replicates to check."""

    target: Target
    start: np.ndarray
    total_time: float
    tolerance: float

    @cached_property
    def _exact(self) -> tuple[np.ndarray, Spread, Spread]:
        final, occupation, jumps = expectations(self.target.generator, self.start, self.total_time)
        return final, Spread.around(occupation), Spread.around(jumps)

    def _state(self, number: Any) -> str:
        if number >= self.target.generator.size:
            return "an unknown state (states count from 0)"
        if self.target.space is None:
            return f"state {number}"
        return "(" + ", ".join(f"{name}={x[number]}" for name, x in self.target.space.states.items()) + ")"

    def _edge(self, edge: int) -> str:
        generator = self.target.generator
        return f"{self._state(generator.source[edge])} to {self._state(generator.target[edge])}"

    def sums(self, paths: Paths) -> PathSums:
        """The sums of some replicates."""
        generator, count, (_, occupation, transitions) = self.target.generator, len(paths.start), self._exact
        final = np.bincount(paths.final, minlength=generator.size + 1)
        mistimed = int(
            np.count_nonzero(np.abs(paths.length - self.total_time) > self.tolerance * self.total_time)
        )
        stray = "a replicate ends in a state that the generator lacks" * bool(final[-1])
        sums = PathSums(count, paths.events, final[:-1], None, None, None, int(final[-1]), mistimed, 0, stray)
        if paths.visits is None or paths.moves is None:
            return sums
        visits, moves, rows = paths.visits, paths.moves, np.arange(count)
        known = visits["key"] < generator.size
        keys = np.append(generator.source * paths.width + generator.target, np.iinfo(np.int64).max)
        edge = np.searchsorted(keys, moves["key"])
        allowed = keys[edge] == moves["key"]
        if not allowed.all():
            source, target = map(self._state, divmod(moves["key"][allowed.argmin()], paths.width))
            stray = f"the generator has no jump from {source} to {target}"
            sums = replace(sums, strays=int(moves["sum"][~allowed].sum()), first_stray=stray)
        exposure: Any = None
        if paths.exposure is not None:
            rates = generator.until(self.total_time)[1]
            exposure = sum(
                times[generator.source] * edges for times, edges in zip(paths.exposure, rates, strict=False)
            )
        return replace(
            sums,
            occupation=occupation.of(
                count, visits.spread(rows)[known], visits["key"][known], visits["sum"][known]
            ),
            transitions=transitions.of(
                count, moves.spread(rows)[allowed], edge[allowed], moves["sum"][allowed]
            ),
            exposure=exposure,
            spanning=paths.spanning,
        )

    def _probabilities(self, sums: PathSums) -> Check:
        chance = self._exact[0]
        expected = sums.count * np.maximum(chance, 1e-12)  # which is how exact the least of them are
        scores = contrasts(Cells.poisson(sums.final, expected))
        # Where many states share the replicates, only a group of them has enough to be precise.
        order, half = np.argsort(-chance, kind="stable"), int(np.abs(np.cumsum(chance) - 0.5).argmin())
        labels = [f"ending in states 0 to {half}"] * (len(chance) > _MOST_SHOWN)
        seen, mean = (
            np.append([x[: half + 1].sum()] * len(labels), x[order]) for x in (sums.final, expected)
        )
        cells = Cells.binomial(seen, sums.count, mean / sums.count)
        rows = compare(
            cells,
            lambda i: labels[i] if i < len(labels) else f"ending in {self._state(order[i - len(labels)])}",
        )
        # If nearly all end in one state, as after absorption, only a gross error can show.
        applies = bool(chance.max() < 0.99 or len(scores))
        return Check(
            combined([scores], cells), rows[:_MOST_SHOWN], rows[_MOST_SHOWN:], max(1, len(scores)), applies
        )

    def _jump_rates(self, jumps: Cells, count: int, moves: bool) -> Check:
        """Each edge's jumps against its rate times the time spent at its source, as it turned out."""
        # Exposure varies about its mean, so pools are made four times as large as a score needs.
        families = [overall(jumps), contrasts(jumps, count * self._exact[2].expected / 4)]
        summary = compare(jumps.sum().at(np.newaxis), lambda _: "all jumps", keep_all=True)
        details = compare(jumps, lambda edge: f"jumps from {self._edge(edge)}")
        return Check(combined(families, jumps), summary, details, 2, moves)

    def _jump_fault(
        self, jumps: Cells, check: Check, spanning: int, selection_is_right: bool
    ) -> tuple[str, str]:
        """The area and the reason."""
        generator, worst = self.target.generator, check.worst(1)[0]
        exits = Cells(*(np.bincount(generator.source, x, generator.size) for x in jumps))
        of_exits, of_jumps = (evidence(x.scores()[x.variance > 0]) for x in (exits, jumps))
        found = f"{worst.label} number {worst.observed:,.0f}, where {worst.expected:,.1f} were expected"
        if of_jumps - of_exits > 3 * of_exits:
            area = STATES if selection_is_right else SELECTION
            return area, f"states are left at the right rate, but for the wrong states: {found}"
        if spanning:
            return TIME, f"{spanning:,} intervals span a change of rates, as if a draw were carried over"
        return RATES, f"states are left at the wrong rate: {found}"

    def _path_faults(self, sums: PathSums) -> list[Fault]:
        if sums.strays:
            return [Fault("paths", STATES, sums.first_stray)]
        reason = (
            f"{sums.mistimed:,} replicates do not last total_time={self.total_time:.9g}, "
            "which unless given is their median length"
        )
        return [Fault("paths", TIME, reason)] if sums.mistimed else []

    def findings(self, sums: PathSums, selection_is_right: bool) -> Findings:
        """The checks. `selection_is_right` tells that a trace has shown channels to be chosen correctly."""
        rules = [rule("impossible jumps", sums.strays), rule("replicates of another length", sums.mistimed)]
        error = self.target.generator.row_error
        checks = {
            "generator": Check(1.0, [rule("largest row sum, relative", error, error)]),
            "paths": Check(
                float(not sums.strays + sums.mistimed),
                [rule("breaches of any rule", sums.strays + sums.mistimed)],
                rules,
            ),
            "state_probabilities": self._probabilities(sums),
        }
        moves = bool(self._exact[2].expected.any())
        if sums.occupation is not None and sums.transitions is not None:
            checks["occupation"] = sums.occupation.check(lambda state: f"time in {self._state(state)}", moves)
            checks["transitions"] = sums.transitions.check(
                lambda edge: f"jumps from {self._edge(edge)}", moves
            )
        area, reason = RATES, "the replicates do not follow the generator; a run with trace=True can tell why"
        if sums.exposure is not None and sums.transitions is not None:
            jumps = Cells.poisson(sums.transitions.powers[0], sums.exposure)
            checks["jump_rates"] = self._jump_rates(jumps, sums.count, moves)
            area, reason = self._jump_fault(jumps, checks["jump_rates"], sums.spanning, selection_is_right)
        faults = self._path_faults(sums) or [Fault(name, area, reason) for name in checks if name != "paths"]
        return Findings(checks, faults, sums.events)
