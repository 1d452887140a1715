"""The models for running a jump process that a user defines: `gillespie.simulate` and `time_course`."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol, Self

from zombi_jax.errors import MAX_EVENTS, ParameterError
from zombi_jax.inputs import bounds
from zombi_jax.models.fields import (
    REQUIRED,
    Model,
    ParameterSpec,
    parameter,
    scores_parameter,
    trace_parameter,
)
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

        from zombi_jax.inputs.checks import real_array

        times = np.atleast_1d(real_array(name, value, "a list of numbers"))
        if times.ndim > 1:
            raise ValueError(f"{name} must be one flat list, which all replicates share")
        if not (times[0] >= 0 and (np.diff(times) >= 0).all()):
            raise ValueError(f"{name} must be in order, and at least 0")
        return tuple(times.tolist())


_RECORDED = Switch(spelling=Spelling.PYTHON_ONLY)
_TIMES_HELP = "The times, in increasing order, at which to record the state."
_DICT = Kind(placeholder="DICT")
# The flags and keys that stand in for the keyword `model`, and `every`, which stands in for `times`.
DEFINITIONS = {
    name: ParameterSpec(None, kind, help)
    for name, kind, help in (
        (
            "reactions",
            _DICT,
            "A network, as the rate of each reaction: {'S + I -> 2 I': 1e-4, 'I -> R': 0.01}. A rate that "
            "names a species is a formula for the whole propensity, and any other is a mass-action constant.",
        ),
        ("sbml", Kind(spelling=Spelling.PATH, placeholder="FILE"), "A network, as an SBML file."),
        (
            "generator",
            Kind(spelling=Spelling.GENERATOR, placeholder="FILE|MATRIX|DICT"),
            "A chain, as its matrix of rates, a file of that, or a dict such as {'open->shut': 2}.",
        ),
        (
            "start",
            Kind(spelling=Spelling.STATE, placeholder="DICT|STATE"),
            "The counts at time 0, as in {'S': 999, 'I': 1}. Or a chain's first state, or their chances.",
        ),
        ("parameters", _DICT, "The values of a network's named parameters: {'k': 0.1}."),
        ("derived", _DICT, "Formulas that are recorded as species are: {'total': 'A + B'}."),
        ("events", _DICT, "Changes at a time or a count: {'dose': ('time >= 25', {'X': 'X + 50'})}."),
        ("every", Kind(placeholder="TIME"), "Record the state at time 0 and then at steps of this length."),
    )
}
# The keywords that are flags and keys too, but that the text of a model leaves out.
_SPELLED = {
    "times": Kind(spelling=Spelling.NUMBERS, placeholder="T,T,..."),
    "occupation": Switch(),
    "history": Switch(),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class _ProcessRun(Model):
    """A user's jump process, how long it runs, and when its state is recorded."""

    level = "gillespie"

    model: ProcessDefinition = parameter(
        REQUIRED, _Definition(), "The process to simulate: a `MarkovChain`, `Reactions` or `Process`."
    )
    total_time: np.ndarray = parameter(
        REQUIRED, Number(bounds.POSITIVE, placeholder="TIME"), "The time at which each replicate stops."
    )
    times: tuple[float, ...] | None = parameter(None, _Times(), _TIMES_HELP)
    max_events: int = parameter(
        MAX_EVENTS, Limit(), "The limit on the steps of one replicate: its events and its changes of rate."
    )

    @property
    def logs_every_step(self) -> bool:
        """Whether the state is written down at each step, and not only at the `times`."""
        return False

    @property
    def step_cost(self) -> float:
        # A step that is recorded writes down every count.
        return self.model.step_cost + self.logs_every_step * len(self.model.species) / 30

    def completed(self) -> Self:
        if self.times is not None and self.times[-1] > (end := self.total_time.min()):
            raise ParameterError(
                f"times goes on to {self.times[-1]}, but the run ends at total_time={end}", "times"
            )
        return self

    def text(self) -> dict[str, str]:
        return self.model.text() | super().text()

    @classmethod
    def entries(cls, given: Collection[str] = ()) -> dict[str, ParameterSpec]:
        spelled = {k: replace(x, kind=_SPELLED[k]) for k, x in cls.parameters().items() if k in _SPELLED}
        return DEFINITIONS | spelled | super().entries(given)


@dataclass(frozen=True, kw_only=True, eq=False)
class JumpProcess(_ProcessRun):
    """A run of a user's jump process that keeps every replicate."""

    variant = "process"

    occupation: bool | None = parameter(
        None,
        _RECORDED,
        "Whether to record the time spent in each state. By default that is done only for a `MarkovChain`, "
        "whose transitions are then counted too.",
    )
    history: bool = parameter(False, _RECORDED, "Whether to record every event.")
    trace: bool = trace_parameter()
    scores: bool = scores_parameter()

    @property
    def logs_every_step(self) -> bool:
        return bool(self.history or self.occupation)


@dataclass(frozen=True, kw_only=True, eq=False)
class PooledProcess(_ProcessRun):
    """A run of a user's jump process that keeps only the distribution of its state at the `times`."""

    times: tuple[float, ...] = parameter(REQUIRED, _Times(), _TIMES_HELP)

    occupation = history = trace = scores = False
