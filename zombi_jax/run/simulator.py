"""What a level supplies so that its models can be run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any, ClassVar

import numpy as np

from zombi_jax.engine.chunks import Task
from zombi_jax.engine.plan import Plan, plan_for
from zombi_jax.execution import checked_execution
from zombi_jax.inputs.checks import Ids
from zombi_jax.models import Model, Options
from zombi_jax.results.ensemble import Ensemble
from zombi_jax.run.fingerprint import digests_of
from zombi_jax.run.sizes import Work


class Inputs:
    """The results that a run builds on. This base class stands for none."""

    def of_result(self, stored: bool = False) -> dict[str, Ensemble[Any]]:
        """Those that its result needs, by name. Where they are to be `stored`, only the rows in use."""
        return {}

    def digests(self, count: int) -> dict[str, str]:
        """By name, the digests of what the first `count` replicates run on."""
        return {}

    def rows_in_use(self) -> list[tuple[Ensemble[Any], int]]:
        """Each input, with the number of its first rows that hold all those in use."""
        return []


@dataclass(frozen=True)
class Prepared:
    """A run that is ready to start.

    Attributes:
        layout: What it takes to read the columns of its result.
        task_for: Gives the task for a seed and some rows. Its value is a part of the result.
    """

    ids: Ids
    layout: dict[str, Any]
    work: Work
    task_for: Callable[[int, slice], Task]
    inputs: Inputs = field(default_factory=Inputs)


class Simulator:
    """Turns a checked model into tasks. A level registers one for each of its models with `simulator_for`.

    Args:
        source: The trees or the genomes that the model runs on, if it needs any.

    Attributes:
        result: The class of its result.
    """

    result: ClassVar[Any]

    def __init__(self, model: Any, options: Options, source: object = None) -> None:
        self.model, self.options, self.source = model, options, source
        self.execution = checked_execution(options.execution)

    def numbers(self) -> dict[str, np.ndarray]:
        """Every number by name. One that differs between replicates has them on its first axis."""
        return self.model.numbers()

    def varying(self) -> dict[str, np.ndarray]:
        """The numbers that differ between replicates."""
        return {name: values for name, values in self.numbers().items() if values.ndim}

    def text(self) -> dict[str, str]:
        """The parameters as text."""
        return self.model.text()

    def identity(self) -> Mapping[str, object]:
        """The values that make up the fingerprint: the model's fields, in their fully checked form."""
        return self.model.given

    def digests(self, count: int) -> dict[str, str]:
        """A digest of each of those, as far as it bears on the first `count` replicates."""
        return digests_of(self.identity(), self.varying().values(), count)

    def plan(
        self,
        count: int,
        task_for: Callable[[Plan, int, slice], Task],
        most_rows: int,
        record_bytes: int | None = None,
        fits_one_kernel: bool = True,
    ) -> Plan:
        """The plan for `count` replicates. On a host with a GPU, the mode "auto" may try a chunk first.

        Args:
            task_for: Gives the task for a plan, a seed and some rows, which are at most `most_rows`.
            record_bytes: The size of what one step records, if it is not the usual.
        """

        def sized(plan: Plan) -> Plan:
            return plan if record_bytes is None else plan.for_records_of(record_bytes)

        def trial(plan: Plan, rows: int) -> int:
            return task_for(sized(plan), 0, slice(0, min(rows, most_rows)))(None).rows

        return sized(plan_for(self.execution, count, fits_one_kernel, trial))

    def prepared(self) -> Prepared:
        """Pair the model with its replicates and its inputs, and check all that needs no simulation."""
        raise NotImplementedError


@singledispatch
def simulator_for(model: Model, options: Options, source: object = None) -> Simulator:
    """The simulator that is registered for a model."""
    raise TypeError(f"no simulator is registered for {type(model).__name__}")
