"""The model for running a jump process that a user defines, with `gillespie.simulate`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, Self

from zombi_jax.errors import MAX_EVENTS, ParameterError
from zombi_jax.inputs import bounds
from zombi_jax.models.fields import REQUIRED, Model, parameter, scores_parameter, trace_parameter
from zombi_jax.models.kinds import Kind, Limit, Number, Spelling, Switch

if TYPE_CHECKING:
    import numpy as np


class ProcessDefinition(Protocol):
    """A user's `MarkovChain`, `Reactions` or `Process`, as far as the model needs to know it."""

    species: tuple[str, ...]

    @property
    def step_cost(self) -> float: ...

    def numbers(self) -> dict[str, np.ndarray]: ...

    def text(self) -> dict[str, str]: ...


class _Definition(Kind):
    """The kind of a `ProcessDefinition`."""

    spelling = Spelling.PYTHON_ONLY
    accepts = "MarkovChain | Reactions | Process"

    def checked(self, name: str, value: object) -> object:
        if not hasattr(value, "kinetics") or isinstance(value, type):
            raise TypeError(f"the model must be a MarkovChain, Reactions or Process, not {value!r:.80}")
        return value

    def numbers(self, name: str, value: ProcessDefinition) -> dict[str, np.ndarray]:
        return value.numbers()


class _Times(Kind):
    """A list of times in increasing order, which all replicates share."""

    spelling = Spelling.PYTHON_ONLY
    accepts = "ArrayLike"

    def checked(self, name: str, value: object) -> tuple[float, ...]:
        import numpy as np

        from zombi_jax.inputs.checks import as_numbers

        times = np.atleast_1d(as_numbers(name, value))
        if not (times[0] >= 0 and (np.diff(times) >= 0).all()):
            raise ValueError(f"{name} must be in order, and at least 0")
        return tuple(times.tolist())


_RECORDED = Switch(spelling=Spelling.PYTHON_ONLY)


@dataclass(frozen=True, kw_only=True, eq=False)
class JumpProcess(Model):
    """A run of a user's jump process: the process itself, how long it runs, and what is recorded."""

    level = "gillespie"

    model: ProcessDefinition = parameter(
        REQUIRED, _Definition(), "The process to simulate: a `MarkovChain`, `Reactions` or `Process`."
    )
    total_time: np.ndarray = parameter(
        REQUIRED, Number(bounds.POSITIVE), "The time at which each replicate stops."
    )
    times: tuple[float, ...] | None = parameter(
        None, _Times(), "The times, in increasing order, at which to record the state as `result.states`."
    )
    occupation: bool | None = parameter(
        None,
        _RECORDED,
        "Whether to record the time spent in each state. By default that is done only for a `MarkovChain`, "
        "whose transitions are then counted too.",
    )
    history: bool = parameter(False, _RECORDED, "Whether to record every event.")
    trace: bool = trace_parameter()
    scores: bool = scores_parameter()
    max_events: int = parameter(
        MAX_EVENTS, Limit(), "The limit on the steps of one replicate: its events and its changes of rate."
    )

    @property
    def step_cost(self) -> float:
        # A step that may be recorded writes down every count.
        per_count = 1 / 30 if self.history or self.occupation else 0 if self.times is None else 1 / 100
        return self.model.step_cost + per_count * len(self.model.species)

    def completed(self) -> Self:
        if self.times is not None and self.times[-1] > (end := self.total_time.min()):
            raise ParameterError(
                f"times goes on to {self.times[-1]}, but the run ends at total_time={end}", "times"
            )
        return self

    def text(self) -> dict[str, str]:
        return self.model.text() | super().text()
