"""The path of a finished Brownian or Ornstein-Uhlenbeck trait between its nodes.

A trait stores only its values at the nodes. The rest is drawn when it is read, from the exact law given those
values, with keys that depend on the trait's address and the branch alone. So all readers see one path.

The branches are cut into *pieces*, on which the trait has one optimum, and a variance that is constant or
exponential in time. A jump at speciation is a piece of length 0. Each piece has a *shock*, the standard
normal draw that takes it from its first value to its last. The shocks of a branch are drawn freely, and then
moved along their covariance with its end until they give the stored value. `engine.bridges` fills the pieces.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, UInt64

from zombi_jax.columns.operations import assigned_where, doublings, indices_of, running_max, sums_by
from zombi_jax.columns.part import PARAMETER, Part
from zombi_jax.columns.ragged import Table
from zombi_jax.engine import elementary
from zombi_jax.engine.aliases import AnyArray, FloatScalar, IntScalar
from zombi_jax.engine.bridges import bridge, scaled_motion
from zombi_jax.engine.random import Level, as_uniform, driven_level, host_keys, word_at
from zombi_jax.engine.xla import get
from zombi_jax.inputs.traced import assigned, namespace
from zombi_jax.trees.diversity import diversity_factors, lineages_through_time
from zombi_jax.trees.drivers import VALUES, DriverHistory, first_values
from zombi_jax.trees.segments import StepFunction, Timeline, child_counts, cut, split_steps

# The table that `record="path"` adds to a trait's part. It has the `lineage` and the `time` at which each
# branch segment starts, and there the `factor` of the drivers and the random factors, and any `optimum`.
PATH = "path"
_TINY = 1e-300
_ROUNDING = 1e-15  # of a stored value, which tells nothing of a shock that has faded below it
_SHOCK_DRAWS = 2**62  # an index of a piece's key that `engine.bridges` does not reach
_MODIFIER_NUMBER = re.compile(r"rate\.([A-Za-z]+)(\d*)\.([a-z]+)\d*")  # as `Rate.numbers` names it


class Paths(NamedTuple):
    """The pieces of some paths.

    Attributes:
        numbers: The start and the length of each piece, and its first value. For Brownian motion at a
            constant rate, its rise and its standard deviation follow. Otherwise its shock and a `_Law` do.
        keys: The key of each piece.
    """

    numbers: Float[AnyArray, "piece column"]
    keys: UInt64[AnyArray, " piece"]


class _Law(NamedTuple):
    """A diffusion of drift `inflow - pull * x`, whose variance rate is `variance * exp(growth * t)`."""

    variance: Any
    growth: Any
    pull: Any
    inflow: Any

    def moments(self, functions: ModuleType, start: Any, time: Any) -> tuple[Any, Any, Any]:
        """What a `time` from `start` does: the share of the value that it keeps, a shift and a variance.

        `functions` is the module that has `exp` and `expm1`.
        """
        highest = namespace(time).maximum(self.growth * time, -2 * self.pull * time) + self.growth * start
        span = _faded(functions, abs(self.growth + 2 * self.pull), time)
        shift = self.inflow * _faded(functions, self.pull, time)
        return functions.exp(-self.pull * time), shift, self.variance * functions.exp(highest) * span


def _faded(functions: ModuleType, rate: Any, time: Any) -> Any:
    """The integral of `exp(-rate * t)` up to a time."""
    power = namespace(rate, time).minimum(-rate * time, -_TINY)
    return time * (functions.expm1(power) / power)


def value_at(paths: Paths, piece: IntScalar, time: FloatScalar) -> FloatScalar:
    """The value of a path at a time on one of its pieces. Outside the piece, that of the nearer end holds."""
    (start, length, first, *rest), key = get(paths.numbers, piece), get(paths.keys, piece)
    spent = jnp.clip(time - start, 0, length)
    if len(rest) == 2:
        share = spent / jnp.maximum(length, _TINY)
        return first + share * rest[0] + rest[1] * bridge(key, share)
    # Less its mean, and over its standard deviation, it is `scaled_motion` at the share of the variance that
    # has arisen so far, if all of it is carried to the end of the piece.
    shock, law = rest[0], _Law(*rest[1:])
    (kept, shift, variance), rate = law.moments(elementary, start, spent), law.growth + 2 * law.pull
    part, whole = (jnp.maximum(_faded(elementary, abs(rate), x), _TINY) for x in (spent, length))
    depth = jnp.maximum(rate, 0) * (length - spent) + elementary.minus_log(jnp.maximum(part / whole, _TINY))
    return kept * first + shift + jnp.sqrt(variance) * scaled_motion(key, shock, jnp.maximum(depth, 0))


def _by_epoch(timeline: Timeline, factors: Float[np.ndarray, " epoch"], branches: Table) -> StepFunction:
    steps = timeline.steps(branches)
    return steps._replace(first=factors[steps.first], value=factors[steps.value])


def _schedule_steps(times: list[np.ndarray], factors: list[np.ndarray], branches: Table) -> StepFunction:
    """The factor of one `OnTime` along the branches. Each of its numbers has a value for every row."""
    xp = branches.xp
    starts = xp.stack(times, axis=1)
    ends = xp.pad(xp.sort(starts, axis=1)[:, 1:], [(0, 0), (0, 1)], constant_values=np.inf)
    timeline = Timeline(Table(xp.arange(len(ends) + 1) * len(times), {"time": ends.ravel()}))
    in_order = xp.take_along_axis(xp.stack(factors, axis=1), starts.argsort(axis=1), axis=1)
    return _by_epoch(timeline, in_order.ravel(), branches)


def _recorded_steps(recorded: Table, name: str, branches: Table) -> StepFunction:
    """A column of the table `PATH` along the branches."""
    xp = branches.xp
    branch = recorded.masked(recorded.spread(branches.offsets[:-1]) + recorded["lineage"])
    opens = xp.diff(branch, prepend=-1) != 0
    first = assigned_where(xp.zeros(branches.size), branch, recorded[name], opens)
    changes = Table(recorded.offsets, recorded.columns | {"branch": branch}).only(~opens)
    return StepFunction(first, changes.masked(changes["branch"]), changes["time"], changes[name])


def _free_shocks(keys: UInt64[np.ndarray, " piece"]) -> Float[np.ndarray, " piece"]:
    xp = namespace(keys)
    energy, turn = (as_uniform(word_at(keys, np.array([_SHOCK_DRAWS + x]))) for x in (0, 1))
    return xp.sqrt(-2 * xp.log(energy)) * xp.cos(2 * np.pi * turn)


@dataclass(frozen=True)
class PathHistory(DriverHistory):
    """A continuous trait as a driver. Its part has a column for each number of its model.

    Attributes:
        seed, level: Those of the address of its paths.
    """

    seed: Any
    level: int

    @staticmethod
    def of(
        part: Part, trees: Part | None, numbers: Mapping[str, Any], seed: Any, streams: int
    ) -> "PathHistory":
        """The history of a part of a trait.

        Args:
            numbers: The numbers of its model, with None for one that is a column of the part already.
            seed: Its seed, joined with its label.
            streams: On how many streams it depends. Traits with one seed and label differ in that, if one
                leads to the other.
        """
        ones = np.ones(len(part))
        columns = part.columns | {PARAMETER + name: x * ones for name, x in numbers.items() if x is not None}
        return PathHistory(Part(columns, part.tables), trees, seed, driven_level(Level.PATHS, streams))

    def _factors(self, part: Part, branches: Table) -> Iterator[StepFunction]:
        """The factors on the trait's rate that change in steps."""
        if PATH in part.tables:
            yield _recorded_steps(part.tables[PATH], "factor", branches)
        for each in _modifiers(part, "OnTime"):
            yield _schedule_steps(each["time"], each["factor"], branches)
        if caps := [each["cap"][0] for each in _modifiers(part, "OnTotalDiversity")]:
            lineages = lineages_through_time(branches, child_counts(branches))
            yield _by_epoch(lineages, diversity_factors(lineages, caps), branches)

    @np.errstate(over="ignore", invalid="ignore", under="ignore")
    def pieces(self, branches: Table) -> tuple[StepFunction, Paths]:
        """The index of the piece along some branches, and the pieces. Row `i` has the tree of row `i`."""
        part, xp = self.on(branches), branches.xp
        given = {x.removeprefix(PARAMETER): y for x, y in part.columns.items() if x.startswith(PARAMETER)}
        sources = {"split": split_steps(branches)} if "at_speciation" in given else {}
        if PATH in part.tables and "optimum" in part.tables[PATH].columns:
            sources["optimum"] = _recorded_steps(part.tables[PATH], "optimum", branches)
        sources |= {f"factor{index}": each for index, each in enumerate(self._factors(part, branches))}
        pieces, owner, values = cut(branches, list(sources.values()))
        steps, index = dict(zip(sources, values, strict=True)), xp.arange(pieces.size, dtype=np.int32)

        def number(name: str) -> Any:
            return pieces.spread(given[name]) if name in given else 0.0

        is_split, variance, pull = steps.pop("split", False), number("rate"), number("pull")
        inflow = number("trend") + pull * steps.pop("optimum", number("reverts_to"))
        for factor in steps.values():
            variance = variance * factor
        growths = [pieces.spread(each["rate"][0]) for each in _modifiers(part, "Exponential")]
        law, start, end = _Law(variance, sum(growths, 0.0), pull, inflow), pieces["start"], pieces["end"]
        kept, shift, variance = law.moments(xp, start, end - start)
        deviation = xp.sqrt(xp.where(is_split, number("at_speciation"), variance))

        owner, opens = (
            index if isinstance(owner, slice) else owner,
            xp.roll(pieces["closes"], 1) | (index == 0),
        )
        ranks = index - running_max(xp.where(opens, index, 0))
        keys = pieces.spread(host_keys(self.seed, self.level, part.columns["replicate"]))
        keys = word_at(keys, pieces["node"].astype(np.int64) << 32 | ranks)
        before, after = first_values(part, branches)[owner], part.tables[VALUES]["value"][owner]
        shift = shift + xp.where(opens, kept * before, 0)

        def by_branch(values: np.ndarray) -> np.ndarray:
            return (
                values if pieces is branches else sums_by(pieces.masked(owner), branches.size, values)[owner]
            )

        reach, shock = xp.exp(-pull * (branches["end"][owner] - end)), _free_shocks(keys)
        missed = after - by_branch(reach * (shift + deviation * shock))
        spread = by_branch((reach * deviation) ** 2) + (_ROUNDING * after) ** 2 + _TINY
        shock = shock + reach * deviation / spread * missed
        last = shift + deviation * shock
        for step in [] if pieces is branches else doublings(ranks, pieces.size - 1):
            faded = xp.exp(-xp.broadcast_to(pull, pieces.size)[step:] * (end[step:] - end[:-step]))
            last = assigned(
                last, np.s_[step:], last[step:] + xp.where(ranks[step:] >= step, faded * last[:-step], 0)
            )
        first = xp.where(opens, before, xp.roll(last, 1))

        rest = (shock, *law) if growths or "pull" in given else (last - first, deviation)
        paths = Paths(xp.stack(xp.broadcast_arrays(start, end - start, first, *rest), axis=1), keys)
        if pieces is branches:
            return StepFunction(index), paths
        # A jump is over by the time that its branch begins.
        is_first = opens & ~is_split | xp.roll(opens & is_split, 1)
        firsts = assigned_where(
            xp.zeros(branches.size, np.int32), owner, index, pieces.masked(is_first, False)
        )
        later = indices_of(pieces.masked(~opens & ~is_first, False))
        branch = xp.where(later < pieces.size, owner[later], later)
        return StepFunction(firsts, branch, start[later], later.astype(np.int32)), paths


def _modifiers(part: Part, kind: str) -> list[dict[str, list[np.ndarray]]]:
    """For each modifier of a kind on the trait's rate, its numbers by their name without its digits."""
    found: dict[str, dict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    for name in sorted(part.columns):
        if (match := _MODIFIER_NUMBER.fullmatch(name.removeprefix(PARAMETER))) and match[1] == kind:
            found[match[2]][match[3]].append(part.columns[name])
    return list(found.values())
