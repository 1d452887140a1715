"""`Process`, a jump process that a user writes as JAX functions, and the kinetics that call those.

The functions are traced once before each run. That finds their mistakes early, and gives the program whose
digest decides whether an earlier compilation, or a stored run, is of the same process.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, PyTree

from zombi_jax.engine.aliases import FloatScalar
from zombi_jax.engine.devices import on_host
from zombi_jax.engine.digest import ProgramDigest, tracing_functions_of
from zombi_jax.engine.random import Stream, next_word
from zombi_jax.engine.step import HORIZON, Event
from zombi_jax.engine.xla import fits_one_kernel, select
from zombi_jax.gillespie.dynamics import Dynamics, EpochEnds, by_epoch, scheduled_rate
from zombi_jax.gillespie.process import Epoch, Kinetics, Numbers, State, any_stream, in_epoch
from zombi_jax.inputs import bounds, checks
from zombi_jax.inputs.checks import Ids
from zombi_jax.inputs.traced import refuse_traced
from zombi_jax.rates.rate import RateLike


def _field(name: str, value: ArrayLike) -> Array:
    """Check one field of the first state, and widen it to 64 bits."""
    try:
        array = jnp.asarray(value)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a number or a vector of numbers, not {value!r:.80}") from None
    if array.ndim > 1 or not array.size:
        raise ValueError(f"{name} must be a number or a vector, not an array of shape {array.shape}")
    return array.astype({"b": jnp.bool_, "f": jnp.float64}.get(array.dtype.kind, jnp.int64))


def _like(state: State, new: State, name: str) -> State:
    """Cast what the function `name` returned to the form of `state`, or raise if that would lose anything."""
    if isinstance(new, list | tuple) and not isinstance(state, dict):
        new = jnp.asarray(new)
    if jax.tree.structure(new) != jax.tree.structure(state):  # type: ignore[operator]
        form = f"a dict with the keys {', '.join(state)}" if isinstance(state, dict) else "one array"
        raise TypeError(f"{name} must return the whole state, which is {form}")

    def cast(path: jax.tree_util.KeyPath, old: Array, value: ArrayLike) -> Array:
        value, where = jnp.asarray(value), f"state{jax.tree_util.keystr(path)}"
        if value.shape != old.shape:
            raise TypeError(f"{name} changes the shape of {where} from {old.shape} to {value.shape}")
        if not np.can_cast(value.dtype, old.dtype, "same_kind"):
            raise TypeError(
                f"{name} makes {where} {value.dtype}, but it starts as {old.dtype}; start it as that"
            )
        return value.astype(old.dtype)

    return jax.tree.map_with_path(cast, state, new)


@dataclass(frozen=True)
class _Functions(Kinetics):
    """The kinetics that call a user's functions. Two are equal if they trace to the same program.

    Attributes:
        functions: The functions by their keyword, and under "start" the first state or its function.
        width: The number of channels.
        digest: That of the traced program. It is None only during that tracing.
    """

    functions: dict[str, PyTree] = field(compare=False)
    width: int = 0
    digest: ProgramDigest | None = None
    fits_one_kernel: bool = True
    trusted = has_fixed_steps = False

    @property
    def channels(self) -> int:
        return self.width

    def start(self, numbers: Numbers, stream: Stream) -> tuple[State, Stream]:
        start = self.functions["start"]
        start = self._call("start", numbers, None) if callable(start) else start
        if isinstance(start, Mapping):
            return {str(name): _field(f"start[{name!r}]", value) for name, value in start.items()}, stream
        return _field("start", start), stream

    def _call(self, name: str, numbers: Numbers, epoch: Epoch, *arguments: PyTree, **extras: Array) -> PyTree:
        """Call a user's function with the current `params`, and with those `extras` that it asks for."""
        params = {key: in_epoch(table, epoch) for key, table in numbers.items()}
        wanted = {key: value for key, value in extras.items() if self._wants(name, key)}
        return self.functions[name](*arguments, params, **wanted)

    def _wants(self, name: str, extra: str) -> bool:
        return name in self.functions and extra in inspect.signature(self.functions[name]).parameters

    def propensities(self, numbers: Numbers, state: State, epoch: Epoch) -> Float[Array, " channel"]:
        rates = jnp.atleast_1d(jnp.asarray(self._call("propensities", numbers, epoch, state), jnp.float64))
        if rates.ndim > 1 or not rates.size:
            raise ValueError(
                f"propensities must return one number for each channel, not the shape {rates.shape}"
            )
        return rates

    def horizon(self, numbers: Numbers, state: State, epoch: Epoch, time: FloatScalar) -> FloatScalar:
        if "horizon" not in self.functions:
            return jnp.float64(jnp.inf)
        return jnp.asarray(self._call("horizon", numbers, epoch, state, time=time), jnp.float64).reshape(())

    def fire(
        self, numbers: Numbers, state: State, epoch: Epoch, event: Event, stream: Stream
    ) -> tuple[State, Stream]:
        extras = {"time": event.time}
        if self._wants("update", "key") or self._wants("at_horizon", "key"):
            word, stream = next_word(stream)
            words = lax.bitcast_convert_type(word, jnp.uint32)
            extras["key"] = jax.random.wrap_key_data(words, impl="threefry2x32")
        channel, at_horizon = jnp.maximum(event.channel, 0), state
        fired = _like(state, self._call("update", numbers, epoch, state, channel, **extras), "update")
        if "at_horizon" in self.functions:
            changed = _like(state, self._call("at_horizon", numbers, epoch, state, **extras), "at_horizon")
            at_horizon = select(
                event.time >= self.horizon(numbers, state, epoch, event.start), changed, state
            )
        return select(event.channel == HORIZON, at_horizon, fired), stream


class Process(Dynamics):
    """A jump process that you write as pure JAX functions, for one replicate.

    A channel is one kind of event, and its propensity is its total rate in the current state. A horizon is a
    time at which the state changes by plan and not by chance, as with a regular dose of a drug.

    `update`, `at_horizon` and `horizon` also get the current time if they have an argument named `time`. The
    first two get a JAX random key if they have one named `key`.

    Args:
        propensities: A function `(state, params)` that returns the rate of each channel.
        update: A function `(state, channel, params)` that returns the state after an event.
        start: The state at time 0: a number, a vector, or a dict of those. To make it differ between
            replicates, give a function `(params)` that returns it.
        params: A dict of numbers, which the functions get as `params`. Each may be an array with a value for
            each replicate, and may be multiplied by `OnTime`.
        channels: The names of the channels. By default they are "0", "1", and so on.
        horizon: A function `(state, params)` that returns the time of the next horizon, or infinity.
        at_horizon: A function `(state, params)` that returns the state after a horizon.
    """

    def __init__(
        self,
        propensities: Callable[..., ArrayLike | Sequence[ArrayLike]],
        update: Callable[..., State],
        start: State | Callable[..., State],
        params: Mapping[str, RateLike] | None = None,
        *,
        channels: Sequence[str] | None = None,
        horizon: Callable[..., ArrayLike] | None = None,
        at_horizon: Callable[..., State] | None = None,
    ) -> None:
        if (horizon is None) != (at_horizon is None):
            raise ValueError("horizon and at_horizon go together: one says when, and the other what happens")
        given = {"propensities": propensities, "update": update, "horizon": horizon, "at_horizon": at_horizon}
        self._functions = {name: function for name, function in given.items() if function is not None}
        for name, function in (("propensities", propensities), ("update", update), *self._functions.items()):
            if not callable(function):
                raise TypeError(f"{name} must be a function, not {function!r:.80}")
        if "time" in inspect.signature(propensities).parameters:
            raise TypeError(
                "propensities cannot read the time, since rates must be constant between events; "
                "use OnTime in params, or a horizon"
            )
        pairs = checks.as_pairs("params", {} if params is None else params, "name, value")
        self.rates = {str(name): scheduled_rate(f"params[{name!r}]", value) for name, value in pairs}
        self._start = start
        checks.common_length(self.numbers())
        width = self.kinetics().channels
        self.channels = tuple(map(str, range(width) if channels is None else channels))
        if len(self.channels) != width or len(set(self.channels)) != width:
            raise ValueError(f"propensities gives {width} rates, so channels needs {width} different names")

    def numbers(self) -> dict[str, np.ndarray]:
        return {key: x for name, rate in self.rates.items() for key, x in rate.numbers(name).items()}

    def check(self, ids: Ids) -> None:
        for name, rate in self.rates.items():
            checks.check(f"params[{name!r}]", rate.base, bounds.FINITE, ids)

    def text(self) -> dict[str, str]:
        names = {name: getattr(each, "__name__", "<function>") for name, each in self._functions.items()}
        return names | {f"params.{name}": repr(rate) for name, rate in self.rates.items()}

    def identity(self) -> object:
        """The values that decide the replicates, from which a stored run's fingerprint is made.

        The traced program stands for the functions, and holds all that they read from outside.
        """
        traced = self.kinetics().digest
        assert traced is not None
        return self.rates, self.channels, traced.identity()

    def params(self, rows: slice) -> tuple[Numbers, EpochEnds]:
        tables, ends = by_epoch(list(self.rates.values()), rows)
        return dict(zip(self.rates, tables, strict=True)), ends

    def kinetics(self) -> _Functions:
        """Trace the functions. Each run does so anew, in case a value that they read has changed."""
        functions = _Functions(self._functions | {"start": self._start})

        def one_step(numbers: Numbers, time: Array, channel: Array, stream: Stream) -> PyTree:
            first = functions.start(numbers, stream)[0]
            # The barrier hides that the state is a constant, so all that depends on it stays in the program.
            state = lax.optimization_barrier(first)
            rates = functions.propensities(numbers, state, None)
            event = Event(time, channel, time, time, time, time, rates)
            return (
                rates,
                functions.horizon(numbers, state, None, time),
                functions.fire(numbers, state, None, event, stream),
            )

        numbers, stream = dict.fromkeys(self.rates, np.ones(1)), any_stream()
        with on_host():
            step, arguments = jax.jit(one_step), (numbers, np.float64(0), np.int32(0), stream)
            with tracing_functions_of("a process"):
                jaxpr = jax.make_jaxpr(step)(*arguments)
            refuse_traced("what a process reads from outside", jaxpr.consts, "pass it in params")
            lowered = step.lower(*arguments)
        text = lowered.as_text()
        return replace(
            functions,
            width=lowered.out_info[0].size,
            digest=ProgramDigest(f"{lowered.out_info}{text}", jaxpr),
            fits_one_kernel=fits_one_kernel(text),
        )
