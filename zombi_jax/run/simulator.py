"""The interface between a level and `run`: the simulator, and the prepared run that it gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any, ClassVar

import numpy as np

from zombi_jax.columns.scores import ScoredRates
from zombi_jax.engine.chunks import Task
from zombi_jax.engine.plan import Plan, plan_for
from zombi_jax.execution import checked_execution
from zombi_jax.inputs.checks import Ids
from zombi_jax.models import Model, Options
from zombi_jax.results.ensemble import Ensemble
from zombi_jax.run.fingerprint import digests_of
from zombi_jax.run.sizes import Work


class Inputs:
    """The earlier results that a run builds on, such as its trees and its drivers.

    This base class serves the levels that need none.
    """

    def of_result(self, stored: bool = False) -> dict[str, Ensemble[Any]]:
        """The inputs that the run's result keeps, by name, such as {"trees": ...}.

        With `stored`, they are to be copied to disk beside the run, so only the rows in use are given.
        """
        return {}

    def digests(self, count: int) -> dict[str, str]:
        """The content digest of each input, by name, over the rows that the first `count` replicates use."""
        return {}

    def rows_in_use(self) -> list[tuple[Ensemble[Any], int]]:
        """Each input with a number `n`, such that the run uses only the first `n` rows of that input."""
        return []


@dataclass(frozen=True)
class Prepared:
    """A run that has been checked and is ready to start.

    Attributes:
        ids: The ids of its replicates. Row `i` of the result is the replicate `ids[i]`.
        layout: The facts that are needed to read the result's columns, such as the states of a trait.
        work: How it is cut into chunks, and what is known of its size.
        task_for: Given a seed and a slice of rows, gives the task that simulates them into a part.
        inputs: The earlier results that it builds on.
    """

    ids: Ids
    layout: dict[str, Any]
    work: Work
    task_for: Callable[[int, slice], Task]
    inputs: Inputs = field(default_factory=Inputs)


class Simulator:
    """Turns a checked model into tasks for the engine.

    A level derives one from this class for each of its models, implements `prepared`, and registers it with
    `simulator_for`.

    Args:
        model: The checked model.
        options: The seed, the replicates and the other options of the run.
        source: The trees or the genomes that the model runs on, if it needs any.

    Attributes:
        result: The class of its result, such as `SpeciesTrees`.
    """

    result: ClassVar[Any]

    def __init__(self, model: Any, options: Options, source: object = None) -> None:
        self.model, self.options, self.source = model, options, source
        self.execution = checked_execution(options.execution)

    def numbers(self) -> dict[str, np.ndarray]:
        """Every number of the model, by name. Each is a scalar, or has a row for each replicate."""
        return self.model.numbers()

    def varying(self) -> dict[str, np.ndarray]:
        """The numbers that have a row for each replicate. The result keeps them as columns."""
        return {name: values for name, values in self.numbers().items() if values.ndim}

    def scored_rates(self) -> ScoredRates:
        """With `scores=True`: the rates that have scores, under their names in `numbers`."""
        raise ValueError("this model has no scores")

    def text(self) -> dict[str, str]:
        """The model's parameters as text, by name."""
        return self.model.text()

    def identity(self) -> Mapping[str, object]:
        """The values from which a stored run's fingerprint is made, by name.

        They are the model's given fields. A simulator that checks a field further puts the checked form here,
        so that two spellings of one value have the same fingerprint.
        """
        return self.model.given

    def digests(self, count: int) -> dict[str, str]:
        """The digest of each value of `identity`, over the rows of the first `count` replicates."""
        return digests_of(self.identity(), self.varying().values(), count)

    def plan(
        self,
        count: int,
        task_for: Callable[[Plan, int, slice], Task],
        most_rows: int,
        record_bytes: int | None = None,
        fits_one_kernel: bool = True,
    ) -> Plan:
        """Choose the loop, the device and the workers for `count` replicates.

        On a machine with a GPU, the mode "auto" may simulate a trial chunk to decide.

        Args:
            task_for: Gives the task for a plan, a seed and a slice of rows.
            most_rows: The largest number of rows that such a task may have.
            record_bytes: The size of what one step records, if it differs from the engine's default.
            fits_one_kernel: Whether XLA can compile the process's loop into one native CPU function.
        """

        def sized(plan: Plan) -> Plan:
            return plan if record_bytes is None else plan.for_records_of(record_bytes)

        def trial(plan: Plan, rows: int) -> int:
            return task_for(sized(plan), 0, slice(0, min(rows, most_rows)))(None).rows

        return sized(plan_for(self.execution, count, fits_one_kernel, trial))

    def prepared(self) -> Prepared:
        """Pair the replicates with their parameters and inputs, and check all that needs no simulation."""
        raise NotImplementedError


@singledispatch
def simulator_for(model: Model, options: Options, source: object = None) -> Simulator:
    """Make the simulator of a model. Levels add theirs with `simulator_for.register(TheirModel)`."""
    raise TypeError(f"no simulator is registered for {type(model).__name__}")
