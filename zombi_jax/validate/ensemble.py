"""The checks of whole replicates against a generator.

A `Reference` holds the exact answers. It reduces each chunk of replicates to `PathSums`, which add up over
the chunks, and then compares their total with those answers.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int, PyTree

from zombi_jax.columns.operations import sums_by
from zombi_jax.validate.exact import expectations
from zombi_jax.validate.findings import RATES, SELECTION, STATES, TIME, Check, Fault, Findings
from zombi_jax.validate.moments import Moments
from zombi_jax.validate.paths import Paths, TargetChain
from zombi_jax.validate.scores import Cells, combined, compare, contrasts, evidence, overall, rule

_MOST_SHOWN = 16  # final states among the main comparisons


@dataclass(frozen=True)
class PathSums:
    """Sums over some replicates, which add up over chunks. What the run did not record is None.

    Attributes:
        count: The number of replicates.
        events: The number of their events.
        final: How many of them end in each state.
        occupation: The moments of the time that a replicate spends in each state.
        transitions: The moments of a replicate's number of jumps along each edge of the generator.
        exposure: The expected jumps along each edge: its rate times the time that was spent at its source.
        impossible: The number of jumps or final states that the generator does not have.
        mistimed: The number of replicates whose intervals do not add up to the total time.
        spanning: The number of intervals that run across a change of the generator's rates.
        first_impossible: The first impossible jump or state, in words, or "".
    """

    count: int
    events: int
    final: Int[np.ndarray, " state"]
    occupation: Moments | None
    transitions: Moments | None
    exposure: Float[np.ndarray, " edge"] | None
    impossible: int
    mistimed: int
    spanning: int
    first_impossible: str

    def __add__(self, later: "PathSums") -> "PathSums":
        sums: dict[str, PyTree] = {
            name: None if x is None else x + getattr(later, name) for name, x in vars(self).items()
        }
        sums["first_impossible"] = self.first_impossible or later.first_impossible
        return PathSums(**sums)


@dataclass(frozen=True)
class Reference:
    """What replicates are compared with: a chain, and the exact answers that follow from it.

    Attributes:
        target: The chain.
        start: The probability of each state at time 0.
        total_time: How long each replicate should last.
        tolerance: The relative rounding error to allow in that length.
    """

    target: TargetChain
    start: Float[np.ndarray, " state"]
    total_time: float
    tolerance: float

    @cached_property
    def _exact(self) -> tuple[np.ndarray, Moments, Moments]:
        """The probability of each final state, and empty sums around the exact occupation times and jumps."""
        final, occupation, jumps = expectations(self.target.generator, self.start, self.total_time)
        return final, Moments.around(occupation), Moments.around(jumps)

    def _state(self, number: int) -> str:
        if number >= self.target.generator.size:
            return "an unknown state (states count from 0)"
        if self.target.space is None:
            return f"state {number}"
        return "(" + ", ".join(f"{name}={x[number]}" for name, x in self.target.space.states.items()) + ")"

    def _edge(self, edge: int) -> str:
        generator = self.target.generator
        return f"{self._state(generator.source[edge])} to {self._state(generator.target[edge])}"

    def sums(self, paths: Paths) -> PathSums:
        """Reduce the paths of some replicates to their sums, on the device that has them."""
        generator, count, (_, occupation, transitions) = self.target.generator, paths.replicates, self._exact
        final = np.asarray(sums_by(paths.final, generator.size + 1), np.int64)
        mistimed = int((abs(paths.length - self.total_time) > self.tolerance * self.total_time).sum())
        example = "a replicate ends in a state that the generator lacks" * bool(final[-1])
        sums = PathSums(
            count, paths.events, final[:-1], None, None, None, int(final[-1]), mistimed, 0, example
        )
        if paths.occupation is None or paths.transitions is None:
            return sums
        times_in, moves, xp = paths.occupation, paths.transitions, paths.transitions.xp
        keys = np.append(generator.source * paths.width + generator.target, np.iinfo(np.int64).max)
        edge = xp.searchsorted(keys, moves["key"])
        allowed = moves.masked(xp.asarray(keys)[edge] == moves["key"], True)
        if not allowed.all():
            source, target = map(self._state, divmod(int(moves["key"][allowed.argmin()]), paths.width))
            example = f"the generator has no jump from {source} to {target}"
            sums = replace(sums, impossible=int((moves["sum"] * ~allowed).sum()), first_impossible=example)
        exposure = None
        if paths.exposure is not None:
            rates = generator.until(self.total_time)[1]
            by_epoch = zip(paths.exposure, rates, strict=False)
            exposure = sum(
                (times[generator.source] * edges for times, edges in by_epoch), np.zeros(len(keys) - 1)
            )
        return replace(
            sums,
            occupation=occupation.of(count, times_in, times_in["key"].clip(max=generator.size)),
            transitions=transitions.of(count, moves, xp.where(allowed, edge, len(keys) - 1)),
            exposure=exposure,
            spanning=paths.spanning,
        )

    def _probabilities(self, sums: PathSums) -> Check:
        """Check how many replicates end in each state."""
        chance = self._exact[0]
        expected = sums.count * np.maximum(chance, 1e-12)  # smaller probabilities are not accurate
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
        """Check each edge's jumps against its rate times the time that was in fact spent at its source.

        `moves` is False if the chain should never jump, which leaves nothing to test.
        """
        # Small edges are pooled by their expected jumps. The actual exposure varies about that mean, so the
        # pools are made four times as large as a score needs.
        families = [overall(jumps), contrasts(jumps, count * self._exact[2].expected / 4)]
        summary = compare(jumps.sum().at(np.newaxis), lambda _: "all jumps", keep_all=True)
        details = compare(jumps, lambda edge: f"jumps from {self._edge(edge)}")
        return Check(combined(families, jumps), summary, details, 2, moves)

    def _jump_fault(
        self, jumps: Cells, check: Check, spanning: int, selection_is_right: bool
    ) -> tuple[str, str]:
        """The likeliest explanation of wrong numbers of jumps, as the `area` and `reason` of a `Fault`."""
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
        if sums.impossible:
            return [Fault("paths", STATES, sums.first_impossible)]
        reason = (
            f"{sums.mistimed:,} replicates do not last total_time={self.total_time:.9g}, "
            "which unless given is their median length"
        )
        return [Fault("paths", TIME, reason)] if sums.mistimed else []

    def findings(self, sums: PathSums, selection_is_right: bool) -> Findings:
        """Compare the sums of all the replicates with the exact answers.

        `selection_is_right` says that a trace has shown the channels to be chosen correctly. Jumps to the
        wrong states are then blamed on what the events do.
        """
        rules = [
            rule("impossible jumps", sums.impossible),
            rule("replicates of another length", sums.mistimed),
        ]
        error = self.target.generator.row_error
        checks = {
            "generator": Check(1.0, [rule("largest row sum, relative", error, error)]),
            "paths": Check(
                float(not sums.impossible + sums.mistimed),
                [rule("breaches of any rule", sums.impossible + sums.mistimed)],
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
