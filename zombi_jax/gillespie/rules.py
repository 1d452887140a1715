"""What changes a network's state besides its reactions: derived values, and events with a trigger.

An event is carried out in a step of its own, whose horizon is the present moment. The triggers are read again
after each, so one event may set off another.
"""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from zombi_jax.engine.aliases import BoolScalar, FloatScalar, IntScalar
from zombi_jax.inputs.formulas import Formula
from zombi_jax.inputs.traced import namespace

MOST_COUNT = 1e15  # Counts are floats in compiled code. From here, 10**9 events cannot take one past 2**53.
Named: TypeAlias = Mapping[str, FloatScalar]


class Event(NamedTuple):
    """A change that a network makes by plan, each time that a condition turns from false to true.

    Attributes:
        trigger: The condition, as a formula such as `"time >= 25"` or `"P > 30"`.
        assignments: A dict from a species or a parameter to its new value, as a number or a formula.
        at_start: Whether the event happens at time 0 if the condition holds then.
        persistent: Whether it still happens if an earlier event of the same moment undoes the condition.
        values_at_trigger: Whether the new values are worked out before any event of that moment.
    """

    trigger: str
    assignments: Mapping[str, str | float]
    at_start: bool = True
    persistent: bool = True
    values_at_trigger: bool = True


class ParsedEvent(NamedTuple):
    """An `Event` with its name, whose formulas have been read."""

    name: str
    trigger: Formula
    assignments: tuple[tuple[str, Formula], ...]
    at_start: bool
    persistent: bool
    values_at_trigger: bool


class Watch(NamedTuple):
    """The state of one event.

    Attributes:
        holds: Whether its trigger holds.
        is_due: Whether it has been triggered, and not yet carried out.
        values: Those of its assignments when it was triggered.
        fault: 0, or `_TWICE`, or the number from 1 of an assignment that gave an impossible count.
    """

    holds: BoolScalar
    is_due: BoolScalar
    values: tuple[FloatScalar, ...]
    fault: IntScalar


Watches: TypeAlias = tuple[Watch, ...]
_TWICE = -1


def nearly_whole(values: ArrayLike) -> np.ndarray:
    """The values, rounded if they miss a whole number by no more than a concentration times a size may.

    None is rounded to 0: an amount in moles is that small.
    """
    xp = namespace(values)
    whole = xp.rint(values)
    return xp.where((abs(values - whole) <= 1e-9 + 1e-14 * abs(whole)) & (whole != 0), whole, values)


def any_due(watches: Watches) -> BoolScalar:
    """Whether an event waits to be carried out."""
    return reduce(or_, (each.is_due for each in watches), jnp.bool_(False))


def _value(formula: Formula, named: Named) -> FloatScalar:
    return jnp.asarray(formula(named))


@dataclass(frozen=True)
class Rules:
    """The derived values and the events of a network.

    Attributes:
        derived: The formula of each derived value, after those that it reads.
        events: In the order in which those of one moment are carried out.
        moments: All that any formula compares the time with.
        counts: Those names that events assign to and that are species.
    """

    derived: tuple[tuple[str, Formula], ...] = ()
    events: tuple[ParsedEvent, ...] = ()
    moments: tuple[Formula, ...] = ()
    counts: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.derived or self.events or self.moments)

    def derived_values(self, named: Named) -> dict[str, FloatScalar]:
        """The derived values, worked out anew."""
        found: dict[str, FloatScalar] = {}
        for name, formula in self.derived:
            found[name] = _value(formula, ChainMap(found, named))  # type: ignore[arg-type]
        return found

    def unwatched(self) -> Watches:
        """The state of the events just before time 0."""
        zero, no = jnp.float64(0), jnp.bool_(False)
        return tuple(
            Watch(jnp.bool_(not x.at_start), no, (zero,) * len(x.assignments), jnp.int32(0))
            for x in self.events
        )

    def watched(self, watches: Watches, named: Named) -> Watches:
        """The state of the events after their triggers have been read."""

        def one(event: ParsedEvent, watch: Watch) -> Watch:
            holds = _value(event.trigger, named) != 0
            turns = holds & ~watch.holds
            values = tuple(
                jnp.where(turns, _value(formula, named), old)
                for (_, formula), old in zip(event.assignments, watch.values, strict=True)
            )
            is_due = turns | (watch.is_due & (holds | event.persistent))
            return Watch(holds, is_due, values, jnp.where(turns & watch.is_due, _TWICE, watch.fault))

        return tuple(map(one, self.events, watches))

    def carried_out(self, watches: Watches, named: Named) -> tuple[dict[str, FloatScalar], Watches]:
        """Carry out the first event that is due, if any is. Gives all values that events may assign."""
        assigned, after, is_free = dict[str, FloatScalar](), [], jnp.bool_(True)
        for event, watch in zip(self.events, watches, strict=True):
            happens, fault = is_free & watch.is_due, watch.fault
            for index, (name, formula) in enumerate(event.assignments):
                value = watch.values[index] if event.values_at_trigger else _value(formula, named)
                if name in self.counts:
                    value = jnp.asarray(nearly_whole(value))
                    is_count = (value == jnp.rint(value)) & (value >= 0) & (value <= MOST_COUNT)
                    fault = jnp.where(happens & ~is_count, index + 1, fault)
                assigned[name] = jnp.where(happens, value, assigned.get(name, named[name]))
            after.append(watch._replace(is_due=watch.is_due & ~happens, fault=fault))
            is_free &= ~watch.is_due
        return assigned, tuple(after)

    def horizon(self, watches: Watches, named: Named, time: FloatScalar) -> FloatScalar:
        """The next time at which an event is due, or at which a comparison of the time may change."""
        horizon = jnp.where(any_due(watches), time, jnp.inf)
        # `time > T` and `time == T` change just after T.
        just_after = jnp.maximum(time * (1 + 2.0**-52), 1e-300)
        for formula in self.moments:
            moment = _value(formula, named)
            own = jnp.where(time < moment, moment, jnp.where(time == moment, just_after, jnp.inf))
            horizon = jnp.minimum(horizon, own)
        return horizon

    def complaint(self, watches: Watches, values: Mapping[str, float]) -> str | None:
        """On the host: the fault of an event, if one has any."""
        for event, watch in zip(self.events, watches, strict=True):
            if watch.fault == _TWICE:
                return f"the event {event.name!r} was triggered again before it had been carried out"
            if watch.fault:
                name = event.assignments[watch.fault - 1][0]
                return (
                    f"the event {event.name!r} set the count of {name} to {values[name]:.15g}; "
                    "it must be a whole number from 0 to 1e15"
                )
        return None
