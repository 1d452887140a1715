"""A process from the user's own JAX functions."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax import inputs
from zombi_jax.engine.devices import on_host
from zombi_jax.engine.random import Stream, next_word
from zombi_jax.engine.step import HORIZON, Event
from zombi_jax.engine.xla import fits_one_kernel, select
from zombi_jax.gillespie.fingerprint import Fingerprint
from zombi_jax.gillespie.jumps import Kinetics, in_epoch
from zombi_jax.gillespie.model import Model, by_epoch, scheduled_rate
from zombi_jax.inputs import Ids
from zombi_jax.traced import refuse_traced


def _field(name: str, value: Any) -> Array:
    """A part of the first state, in 64 bits."""
    try:
        array = jnp.asarray(value)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a number or a vector of numbers, not {value!r:.80}") from None
    if array.ndim > 1 or not array.size:
        raise ValueError(f"{name} must be a number or a vector, not an array of shape {array.shape}")
    return array.astype({"b": jnp.bool_, "f": jnp.float64}.get(array.dtype.kind, jnp.int64))


def _like(state: Any, new: Any, name: str) -> Any:
    """A function's result as the next state, unless that would change its form or lose a fraction."""
    if isinstance(new, list | tuple) and not isinstance(state, dict):
        new = jnp.asarray(new)
    if jax.tree.structure(new) != jax.tree.structure(state):  # type: ignore[operator]
        form = f"a dict with the keys {', '.join(state)}" if isinstance(state, dict) else "one array"
        raise TypeError(f"{name} must return the whole state, which is {form}")

    def cast(path: Any, old: Array, value: Any) -> Array:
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
    """Two are equal if they trace to one program, whichever objects the functions are."""

    functions: dict[str, Any] = field(compare=False)
    width: int = 0
    fingerprint: Fingerprint | None = None
    fits_one_kernel: bool = True
    trusted = False

    @property
    def channels(self) -> int:
        return self.width

    def start(self, numbers: Any, stream: Stream) -> tuple[Any, Stream]:
        start = self.functions["start"]
        start = self._call("start", numbers, None) if callable(start) else start
        if isinstance(start, Mapping):
            return {str(name): _field(f"start[{name!r}]", value) for name, value in start.items()}, stream
        return _field("start", start), stream

    def _call(self, name: str, numbers: Any, epoch: Any, *arguments: Any, **extras: Any) -> Any:
        params = {key: in_epoch(table, epoch) for key, table in numbers.items()}
        wanted = {key: value for key, value in extras.items() if self._wants(name, key)}
        return self.functions[name](*arguments, params, **wanted)

    def _wants(self, name: str, extra: str) -> bool:
        return name in self.functions and extra in inspect.signature(self.functions[name]).parameters

    def propensities(self, numbers: Any, state: Any, epoch: Any) -> Array:
        rates = jnp.atleast_1d(jnp.asarray(self._call("propensities", numbers, epoch, state), jnp.float64))
        if rates.ndim > 1 or not rates.size:
            raise ValueError(
                f"propensities must return one number for each channel, not the shape {rates.shape}"
            )
        return rates

    def horizon(self, numbers: Any, state: Any, epoch: Any, time: Array) -> Array:
        if "horizon" not in self.functions:
            return jnp.float64(jnp.inf)
        return jnp.asarray(self._call("horizon", numbers, epoch, state, time=time), jnp.float64).reshape(())

    def fire(self, numbers: Any, state: Any, epoch: Any, event: Event, stream: Stream) -> tuple[Any, Stream]:
        extras = {"time": event.time}
        if self._wants("update", "key") or self._wants("at_horizon", "key"):
            word, stream = next_word(stream)
            words = lax.bitcast_convert_type(word, jnp.uint32)
            extras["key"] = jax.random.wrap_key_data(words, impl="threefry2x32")
        channel, rested = jnp.maximum(event.channel, 0), state
        fired = _like(state, self._call("update", numbers, epoch, state, channel, **extras), "update")
        if "at_horizon" in self.functions:
            changed = _like(state, self._call("at_horizon", numbers, epoch, state, **extras), "at_horizon")
            rested = select(event.time >= self.horizon(numbers, state, epoch, event.start), changed, state)
        return select(event.channel == HORIZON, rested, fired), stream


class Process(Model):
    """A process from pure JAX functions, written for one replicate.

    Args:
        propensities: `(state, params)` gives the rate of each channel.
        update: `(state, channel, params)` gives the state after an event.
        start: The state at time 0: a number, a vector, or a dict of those. Or a function `(params)` that
            gives it, which is how it can differ between replicates.
        params: A dict of numbers. Each may have a value for each replicate, and be multiplied by `OnTime`.
        channels: The names of the channels.
        horizon: `(state, params)` gives the next time at which `at_horizon` is due, or infinity.
        at_horizon: `(state, params)` gives the state after that time.

    `update`, `at_horizon` and `horizon` also get the clock if they have an argument named `time`. The first
    two get a JAX random key if they have one named `key`.
    """

    def __init__(
        self,
        propensities: Callable[..., Any],
        update: Callable[..., Any],
        start: Any,
        params: Mapping[str, Any] | None = None,
        *,
        channels: Sequence[str] | None = None,
        horizon: Callable[..., Any] | None = None,
        at_horizon: Callable[..., Any] | None = None,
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
        pairs = inputs.as_pairs("params", {} if params is None else params, "name, value")
        self.rates = {str(name): scheduled_rate(f"params[{name!r}]", value) for name, value in pairs}
        self._start = start
        inputs.common_length(self.numbers())
        width = self.kinetics().channels
        self.channels = tuple(map(str, range(width) if channels is None else channels))
        if len(self.channels) != width or len(set(self.channels)) != width:
            raise ValueError(f"propensities gives {width} rates, so channels needs {width} different names")

    def numbers(self) -> dict[str, np.ndarray]:
        return {key: x for name, rate in self.rates.items() for key, x in rate.numbers(name).items()}

    def check(self, ids: Ids) -> None:
        for name, rate in self.rates.items():
            inputs.check(f"params[{name!r}]", rate.base, inputs.FINITE, ids)

    def text(self) -> dict[str, str]:
        names = {name: getattr(each, "__name__", "<function>") for name, each in self._functions.items()}
        return names | {f"params.{name}": repr(rate) for name, rate in self.rates.items()}

    def identity(self) -> object:
        """What its fingerprint covers. The traced program has all that the functions read from outside."""
        traced = self.kinetics().fingerprint
        assert traced is not None
        return self.rates, self.channels, traced.identity()

    def params(self, rows: slice) -> tuple[Any, np.ndarray | None]:
        tables, ends = by_epoch(list(self.rates.values()), rows)
        return dict(zip(self.rates, tables, strict=True)), ends

    def kinetics(self) -> _Functions:
        """Traced anew for each run, so that a value that the functions read from outside is never stale."""
        functions = _Functions(self._functions | {"start": self._start})

        def one_step(numbers: Any, time: Array, channel: Array, stream: Stream) -> Any:
            first = functions.start(numbers, stream)[0]
            # A state from the arguments keeps everything that depends on it in the program.
            state = lax.optimization_barrier(first)
            rates = functions.propensities(numbers, state, None)
            event = Event(time, channel, time, time, time, time, rates)
            return (
                rates,
                functions.horizon(numbers, state, None, time),
                functions.fire(numbers, state, None, event, stream),
            )

        numbers, stream = dict.fromkeys(self.rates, np.ones(1)), Stream(*[np.uint64(1)] * 4)  # type: ignore[arg-type]
        with on_host():
            try:
                step, arguments = jax.jit(one_step), (numbers, np.float64(0), np.int32(0), stream)
                jaxpr = jax.make_jaxpr(step)(*arguments)
            except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
                raise TypeError(
                    "the functions of a process are traced by JAX, so they need jnp.where and JAX arrays "
                    f"in place of `if`, lists and NumPy: {str(error).splitlines()[0]}"
                ) from error
            refuse_traced("what a process reads from outside", jaxpr.consts, "pass it in params")
            lowered = step.lower(*arguments)
        text = lowered.as_text()
        return replace(
            functions,
            width=lowered.out_info[0].size,
            fingerprint=Fingerprint(f"{lowered.out_info}{text}", jaxpr),
            fits_one_kernel=fits_one_kernel(text),
        )
