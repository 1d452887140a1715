"""The counts of a network forward in time, until a stop rule holds. It logs what happens to the lineages.

The reactions are those of `gillespie`. This adds the first lineage, the stop rules and the pulses.

A pulse takes no time, and has two stages. Its first steps set aside each individual with its chance, by
skipping a geometric number of them as a mass extinction does. Each further step lets one of those react. So
no individual reacts twice, and every step still acts on an individual that is uniform among its like.
"""

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from zombi_jax.engine.aliases import AnyArray, BoolScalar, FloatScalar, IntScalar
from zombi_jax.engine.process import RETRY, RUNNING, Change, Process
from zombi_jax.engine.random import Stream
from zombi_jax.engine.scores import ScoreTerms
from zombi_jax.engine.step import HORIZON, Event, Propensities
from zombi_jax.engine.xla import get
from zombi_jax.errors import Status
from zombi_jax.gillespie.network import Network
from zombi_jax.gillespie.process import EventCounts, JumpParams, Jumps, JumpState
from zombi_jax.lineages.network import NONE, Rule
from zombi_jax.rates.switching import first_state

# The code of a logged step is 0 for a horizon, and else `1 + stage * channels + channel`.
REACTION, SET_ASIDE, PULSE = range(3)


class PulseParams(NamedTuple):
    """The pulses of one replicate in order, and at least one entry of padding, whose time is infinite.

    Attributes:
        times: When each falls. Those at the present come last, with an infinite time.
        hazards: For each, `-log` of the chance to be spared.
        channels, reactants: The index of its reaction, and that of the species that reacts.
        dated, count: How many have a time, and how many there are in all.
    """

    times: Float[AnyArray, " pulse"]
    hazards: Float[AnyArray, " pulse"]
    channels: Int[AnyArray, " pulse"]
    reactants: Int[AnyArray, " pulse"]
    dated: Int[AnyArray, ""]
    count: Int[AnyArray, ""]


class CountParams(NamedTuple):
    """The parameters of one replicate. A stop rule that is not used is infinite, or None for `until_extant`.

    Attributes:
        jumps: Those of the network, whose start lacks the first lineage.
        first_edges: The running sums of the chances of the first type.
    """

    jumps: JumpParams
    first_edges: Float[AnyArray, " type"]
    until_samples: Float[AnyArray, ""]
    until_extant: Float[AnyArray, ""] | None
    min_samples: Float[AnyArray, ""]
    pulses: PulseParams | None


class _Pulsing(NamedTuple):
    """The progress of the pulses.

    Attributes:
        begun: How many have begun. The last of them is the current one.
        unvisited, aside: How many individuals are yet to face it, and how many wait to react.
        is_last: Whether the run is over but for the pulses at the present.
    """

    begun: Int[Array, ""]
    unvisited: Float[Array, ""]
    aside: Int[Array, ""]
    is_last: Bool[Array, ""]

    @property
    def is_idle(self) -> BoolScalar:
        return (self.unvisited == 0) & (self.aside == 0)


class _State(NamedTuple):
    jumps: JumpState
    first: Int[Array, ""]
    pulse: _Pulsing | None


class Summary(NamedTuple):
    """What a finished run reports: its first type, the last count of each species, and its events."""

    first: Int[AnyArray, ""]
    final: Int[AnyArray, " species"]
    counts: EventCounts


class Step(NamedTuple):
    """A record of the log."""

    time: Float[AnyArray, ""]
    code: Int[AnyArray, ""]


@dataclass(frozen=True)
class CountProcess(Process):
    """The process of a network with lineages.

    Attributes:
        rules: What each reaction does to the lineages.
        types: For each type, its index among the species.
        sample: The index of the species that counts the samples.
    """

    kinetics: Network
    rules: tuple[Rule, ...]
    types: tuple[int, ...]
    sample: int

    @property
    def _jumps(self) -> Jumps:
        return Jumps(self.kinetics, "none")

    @property
    def has_fixed_steps(self) -> bool:
        return self._jumps.has_fixed_steps

    def start(self, params: CountParams, stream: Stream) -> tuple[_State, Stream]:
        first, stream = first_state(params.first_edges, stream)
        rates, counts = params.jumps.numbers
        type_of = np.full(len(counts), NONE)
        type_of[list(self.types)] = range(len(self.types))
        jumps, stream = self._jumps.start(
            params.jumps._replace(numbers=(rates, counts + (type_of == first))), stream
        )
        zero = jnp.int32(0)
        pulse = None if params.pulses is None else _Pulsing(zero, jnp.float64(0), zero, jnp.bool_(False))
        return _State(jumps._replace(first=None), first, pulse), stream

    def propensities(self, params: CountParams, state: _State, buffers: None) -> Propensities:
        return self._jumps.propensities(params.jumps, state.jumps, None)

    def horizon(self, params: CountParams, state: _State, time: FloatScalar) -> FloatScalar:
        horizon, pulse = self._jumps.horizon(params.jumps, state.jumps, time), state.pulse
        if pulse is None or params.pulses is None:
            return horizon
        horizon = jnp.minimum(horizon, get(params.pulses.times, pulse.begun))
        return jnp.where(pulse.is_idle & ~pulse.is_last, horizon, time)

    def _living(self, jumps: JumpState) -> FloatScalar:
        counts = self.kinetics.counts(jumps.now)
        if isinstance(counts, tuple):
            return reduce(add, (counts[index] for index in self.types))
        return (jnp.asarray(counts) * np.isin(range(len(counts)), self.types)).sum()

    def _of_rule(self, holds: list[bool], channel: IntScalar) -> BoolScalar:
        """Whether something `holds` of the reaction with this index. It does not of a horizon."""
        return channel != HORIZON if all(holds) else get(jnp.asarray([False, *holds]), channel + 1)

    def apply(
        self, params: CountParams, state: _State, buffers: None, event: Event, stream: Stream
    ) -> Change:
        is_stuck, stops = (event.channel == HORIZON) & (event.horizon == jnp.inf), jnp.bool_(False)
        jumps, event, reading, stream = self._jumps.thinned(params.jumps, state.jumps, event, stream)
        channel, pulse, pulses = event.channel, state.pulse, cast(PulseParams, params.pulses)
        if params.until_extant is not None:
            resizes = self._of_rule([rule.gain != 0 for rule in self.rules], channel)
            is_still = is_stuck
            if (smooth := params.jumps.smooth) is not None:
                # Under rates that fade for ever, the event that is to mark the present may never come.
                is_still &= ~smooth.matter(self._jumps.steady_rates(params.jumps, jumps))
            stops = (self._living(jumps) >= params.until_extant) & (resizes | is_still)
            channel = jnp.where(stops, HORIZON, channel)
        fired, stage = channel, jnp.int32(REACTION)
        if pulse is not None:
            chosen = pulse.unvisited - 1 - jnp.floor(event.exponential / get(pulses.hazards, pulse.begun - 1))
            is_chosen, reacts = chosen >= 0, (pulse.unvisited == 0) & (pulse.aside > 0)
            pulse = pulse._replace(
                unvisited=jnp.where(is_chosen, chosen, 0), aside=pulse.aside + is_chosen - reacts
            )
            channel = jnp.where(is_chosen | reacts, get(pulses.channels, pulse.begun - 1), channel)
            fired = jnp.where(is_chosen, HORIZON, channel)
            stage = jnp.where(is_chosen, SET_ASIDE, jnp.where(reacts, PULSE, stage))
        jumps, stream, *_ = self._jumps.apply(
            params.jumps._replace(smooth=None), jumps, None, event._replace(channel=fired), stream
        )

        counts, total_time = self.kinetics.counts(jumps.now), params.jumps.total_time
        samples, is_idle = counts[self.sample], jnp.bool_(True)
        ends = is_over = stops | (samples >= params.until_samples) | (event.time >= total_time)
        if pulse is not None:
            is_idle, is_due = pulse.is_idle, get(pulses.times, pulse.begun) <= event.time
            ends = pulse.is_last | (is_idle & ends & (~is_due | stops | (samples >= params.until_samples)))
            pulse, opens = _next_pulse(pulses, pulse, jnp.asarray(counts), ends, is_due)
            is_over, is_idle = ends & is_idle & ~opens, is_idle & ~opens
        is_short = samples < params.min_samples
        is_dead = is_idle & ~ends & (is_stuck | (self._living(jumps) == 0))
        failed = (is_over & is_short) | (is_dead & (is_short | (total_time == jnp.inf)))
        status = jnp.where(failed, RETRY, jnp.where(is_over, int(Status.COMPLETE), RUNNING))

        code = 1 + stage * len(self.rules) + channel
        record = Step(event.time, code.astype(np.min_scalar_type(3 * len(self.rules))))
        # The last step is always logged, so that no log is empty.
        logged = is_over | self._of_rule([rule.parent != NONE for rule in self.rules], channel)
        return Change(_State(jumps, state.first, pulse), stream, record, logged, status, reading)

    def score_terms(self, params: CountParams, state: _State, event: Event, change: Change) -> ScoreTerms:
        return self._jumps.score_terms(params.jumps, state.jumps, event, change)

    def observe(self, state: _State) -> Array:
        return self._jumps.observe(state.jumps)

    def summary(self, params: CountParams, state: _State) -> Summary:
        return Summary(state.first, self.observe(state), state.jumps.counts)


def _next_pulse(
    pulses: PulseParams,
    pulse: _Pulsing,
    counts: Float[Array, " species"],
    ends: BoolScalar,
    is_due: BoolScalar,
) -> tuple[_Pulsing, BoolScalar]:
    """Begin the next pulse if it `is_due`, or one at the present if the run `ends`, and tell if one began."""
    index = jnp.where(ends, jnp.maximum(pulse.begun, pulses.dated), pulse.begun)
    opens = pulse.is_idle & jnp.where(ends, index < pulses.count, is_due)
    facing = jnp.where(get(pulses.hazards, index) > 0, get(counts, get(pulses.reactants, index)), 0)
    return _Pulsing(index + opens, jnp.where(opens, facing, pulse.unvisited), pulse.aside, ends), opens
