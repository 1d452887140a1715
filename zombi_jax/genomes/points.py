"""The points of a tree at which something is sure to happen: a WGD, the origin of a family, or the founding.

All families of a replicate share its points. Each becomes a branch segment of its own, which takes no time
and has no events, so both processes meet it as a horizon. The column `point` says what happens there.

A burn-in lengthens the root's branch back before time 0. The founders then enter at a point at time 0.

All but `_in_rows` also take the padded JAX arrays of one replicate, as `columns.operations` describes.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from zombi_jax.columns.operations import OUTSIDE, assigned_where, maxima_by, order_of, row_sort_keys, sums_by
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.job import Cancelled, Job
from zombi_jax.engine.lane import Outcome
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import factors_level
from zombi_jax.errors import ParameterError, Status
from zombi_jax.genomes import log
from zombi_jax.genomes.parameters import FOUNDING, NO_POINT, ChannelNumbers, GenomeNumbers
from zombi_jax.genomes.preorder import intervals_of
from zombi_jax.genomes.process import OriginationProcess, Params
from zombi_jax.genomes.recipients import contemporaries_of
from zombi_jax.inputs.traced import assigned, in_jax
from zombi_jax.trees.branch_process import Address
from zombi_jax.trees.map_curves import MapThinning
from zombi_jax.trees.segments import StepFunction, cut

MAX_WGDS = 10_000  # the most that a rate may be expected to make in one replicate
_ROUNDING = 1e-9  # of a time. Added up from the lengths in a file, the end of a branch is off by less.


class NamedPoint(NamedTuple):
    """A point that the user has placed on a branch.

    Attributes:
        keyword, words: The keyword that has it, and what messages call it.
        clade: The index of its clade among the drivers of the rate map. It is on the branch above that.
        time: When it is, or None for the start of the branch.
        code: Its entry in the column `point`.
    """

    keyword: str
    words: str
    clade: int
    time: Float[np.ndarray, " #replicate"] | None
    code: int


class Cuts(NamedTuple):
    """Some points: the branch segment, the time and the code of each."""

    segment: Int[np.ndarray, " point"]
    time: Float[np.ndarray, " point"]
    code: Int[np.ndarray, " point"]


def _in_rows(segments: Table, rows: Int[np.ndarray, " replicate"]) -> Table:
    """Branch segments in preorder, with a row for each replicate in place of one for each tree."""
    own = segments.take(rows)
    shifts = own.spread(own.offsets[:-1] - segments.offsets[rows]).astype(np.int32)
    return Table(own.offsets, own.columns | {"below": own["below"] + shifts})


def _root_cuts(segments: Table) -> Cuts:
    """The point at time 0 of each tree, at which the founders enter."""
    xp, count = segments.xp, len(segments.counts)
    roots = xp.where(segments.counts > 0, segments.offsets[:-1], OUTSIDE)
    return Cuts(roots, xp.zeros(count), xp.full(count, FOUNDING))


def _named_cuts(
    segments: Table, point: NamedPoint, replicate_of: Callable[[int], int]
) -> tuple[Cuts, Bool[np.ndarray, " row"]]:
    """A named point in each row of some branch segments, and whether it lies within its branch.

    In NumPy that is an error if it does not. `replicate_of` gives the id that the message names for a row.
    """
    xp, is_grown = segments.xp, segments.counts > 0
    inside = segments.masked(segments[f"clade{point.clade}"] == 0, False)
    first = -maxima_by(
        segments.rows, len(is_grown), xp.where(inside, -xp.arange(len(inside)), -OUTSIDE), -OUTSIDE
    )
    branch = segments.masked(offsets_of(segments["closes"])[:-1])
    own = xp.append(branch, 0).take(first, mode="clip")
    start = xp.append(segments["start"], 0).take(first, mode="clip")
    end = xp.append(segments["end"], 0)[xp.searchsorted(branch, own, side="right") - 1]
    time = start if point.time is None else xp.broadcast_to(point.time, len(first))
    fits = ~is_grown | ((time >= start * (1 - _ROUNDING)) & (time <= end * (1 + _ROUNDING)))
    if not in_jax(fits) and not fits.all():
        row = int(fits.argmin())
        raise ParameterError(
            f"{point.words} is at time {time[row]:.10g}, outside its branch, which runs from "
            f"{start[row]:.10g} to {end[row]:.10g} in replicate {replicate_of(row)}. Times count "
            "forwards from the origin",
            point.keyword,
        )
    time = xp.clip(time, start, end)
    segment = xp.searchsorted(row_sort_keys(branch, segments["end"]), row_sort_keys(own, time))
    return Cuts(xp.where(is_grown, segment, OUTSIDE), time, xp.full(len(first), point.code)), fits


def _with_points(segments: Table, cuts: list[Cuts], burn_in: Float[np.ndarray, " #row"] | None) -> Table:
    """Branch segments in preorder, with one more for each point. Points at one place keep their order."""
    xp, every = segments.xp, Cuts(*map(segments.xp.concatenate, zip(*cuts, strict=True)))
    order = order_of(row_sort_keys(every.segment, every.time))
    order = order if in_jax(order) else order[every.segment[order] < OUTSIDE]
    codes = xp.stack([every.code[order], xp.full(len(order), NO_POINT)], axis=1).ravel()
    first = xp.full(segments.size, NO_POINT, np.int32)
    steps = StepFunction(first, every.segment[order].repeat(2), every.time[order].repeat(2), codes)
    pieces, owner, (point,) = cut(segments, [steps])
    owner = xp.arange(segments.size)[owner] if isinstance(owner, slice) else owner
    lasts = (xp.searchsorted(owner, xp.arange(segments.size), side="right") - 1).astype(np.int32)
    columns = pieces.columns | {
        "point": point,
        "factors": xp.where((point == NO_POINT)[:, None], segments["factors"][owner], 0),
        "below": lasts[segments["below"][owner]],
        "children": xp.where(lasts[owner] == xp.arange(len(owner)), segments["children"][owner], 1),
    }
    columns |= {name: x[owner] for name, x in segments.columns.items() if name not in columns}
    if burn_in is not None:
        roots, is_grown = pieces.offsets[:-1], pieces.counts > 0
        starts = xp.broadcast_to(-burn_in, len(roots))
        columns["start"] = assigned_where(columns["start"].copy(), roots, starts, is_grown)
        # A lone genome has none to give genes to. The first column is the rate map's own.
        transfer = assigned_where(columns["factors"][:, 1 + log.TRANSFER], roots, 0, is_grown)
        columns["factors"] = assigned(columns["factors"], np.s_[:, 1 + log.TRANSFER], transfer)
    return Table(pieces.offsets, columns)


@dataclass(frozen=True)
class Points:
    """All that decides the points of a chunk's replicates.

    Attributes:
        named: The origins of families, and then the WGDs, that the user has placed on branches.
        wgd_rate: The rate of WGDs, whose factors are the last but one in the rate map, or None.
        numbers: The parameters of the model.
        keeps_scores: Whether those of the rate of WGDs are wanted.
    """

    named: tuple[NamedPoint, ...]
    wgd_rate: ChannelNumbers | None
    numbers: GenomeNumbers
    keeps_scores: bool

    def _drawn_wgds(
        self,
        segments: Table,
        rows: np.ndarray,
        thinning: MapThinning | None,
        address: Address,
        plan: Plan,
        cancelled: Cancelled,
    ) -> tuple[Cuts, Outcome]:
        """Draw the WGDs of each replicate, as originations are drawn. Also gives the outcome of each.

        Their branch segments are those of a table that has a row for each replicate.
        """
        assert self.wgd_rate is not None
        xp, factors = segments.xp, segments["factors"][:, -2]
        if not in_jax(factors):
            with np.errstate(over="ignore", invalid="ignore"):
                exposure = factors * (segments["end"] - segments["start"])
                expected = self.wgd_rate.base * sums_by(segments.rows, len(segments.counts), exposure)[rows]
            if not expected.max() <= MAX_WGDS:
                reason = f"wgd is a rate per lineage, and would make about {expected.max():.1e} WGDs"
                raise ParameterError(f"{reason} in one tree; the limit is {MAX_WGDS:,}", "wgd")
        intervals = intervals_of(segments, rows, xp.tile(factors[:, None], log.ORIGINATION + 1))
        numbers = self.numbers._replace(
            channels={log.ORIGINATION: self.wgd_rate}, root_copies=None, own_rates=None
        )
        contemporaries = contemporaries_of(segments, rows, None, None, bool(self.wgd_rate.caps))
        params = Params(intervals, contemporaries, numbers, thinning=thinning)
        level = factors_level(factors_level(address.level))  # a stream of its own
        job = Job(
            OriginationProcess(),
            params,
            address.seed,
            level,
            address.ids,
            10**9,
            keeps_scores=self.keeps_scores,
        )
        batch = plan.loop(job, math.inf, cancelled)
        drawn = Table.of(batch.outcomes.records, batch.records)
        segment = drawn["segment"]
        time = segments["end"][segment] - (intervals.marks.keys[0][segment] - drawn["position"])
        time = xp.clip(time, segments["start"][segment], segments["end"][segment])
        firsts = offsets_of(segments.counts[rows])[:-1] - segments.offsets[rows]
        cuts = Cuts(drawn.masked(segment + drawn.spread(firsts)), time, xp.zeros(drawn.size, np.int32))
        return cuts, batch.outcomes

    def placed(
        self,
        segments: Table,
        rows: np.ndarray,
        thinning: MapThinning | None,
        address: Address,
        plan: Plan,
        cancelled: Cancelled,
    ) -> tuple[Table, np.ndarray, np.ndarray | int, np.ndarray | None]:
        """The branch segments with the points, each replicate's row in them, its status, and any scores.

        `thinning` is that of the rate of WGDs, in the column of originations.
        """
        burn_in, ids, cuts = self.numbers.burn_in, address.ids, list[Cuts]()
        status: np.ndarray | int = 0
        scores = None
        times = [each for each in (burn_in, *(x.time for x in self.named)) if each is not None]
        if self.wgd_rate is not None:
            drawn, outcomes = self._drawn_wgds(segments, rows, thinning, address, plan, cancelled)
            status, scores = (
                outcomes.status,
                None if outcomes.scores is None else outcomes.scores[:, :, 0, -1],
            )
            cuts.append(drawn)
        if len(ids) > 1 and (cuts or any(len(each) > 1 for each in times)):
            segments, rows = _in_rows(segments, rows), np.arange(len(ids))

        def replicate_of(row: int) -> int:
            return ids[int(np.argmax(rows == row))]

        cuts += [] if burn_in is None else [_root_cuts(segments)]
        for point in self.named:
            own, fits = _named_cuts(segments, point, replicate_of)
            cuts, status = [*cuts, own], segments.xp.where(fits.all(), status, int(Status.BAD_MODEL))
        return _with_points(segments, cuts, burn_in), rows, status, scores


def entry_segments(segments: Table, placed: int) -> Int[np.ndarray, "row 1+placed"]:
    """For each row, the branch segment in which the founders begin, and then each family with an origin."""
    xp, place = segments.xp, FOUNDING - segments["point"]
    roots = segments.offsets[:-1].astype(np.int32).repeat(1 + placed)
    cells, is_entry = segments.rows * (1 + placed) + place, segments.masked(place >= 0, False)
    return assigned_where(roots, cells, xp.arange(segments.size), is_entry).reshape(-1, 1 + placed)


def wgds_of(segments: Table) -> Table:
    """The table `log.WGDS`, with a row for each row of the branch segments."""
    columns = {"lineage": segments["node"], "time": segments["end"]}
    return Table(segments.offsets, columns).only(segments["point"] > NO_POINT)
