"""`map_replicates`, which runs any Python function of replicate ids in chunks, as if it were a level."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from zombi_jax.columns.part import ColumnTypes, Part
from zombi_jax.engine.chunks import Task
from zombi_jax.engine.job import id_array
from zombi_jax.errors import UnknowableError
from zombi_jax.execution import Execution
from zombi_jax.inputs.checks import replicate_ids
from zombi_jax.models import Model, Options
from zombi_jax.results.arrays import Arrays, column_name
from zombi_jax.run.fingerprint import Fingerprinter
from zombi_jax.run.simulate import run
from zombi_jax.run.simulator import Prepared, Simulator, simulator_for
from zombi_jax.run.sizes import Work
from zombi_jax.study.chunk_sizes import ChunkSizer

# A user's simulator: from the ids of some replicates to named arrays with a row for each.
Function = Callable[[range], Mapping[str, ArrayLike]]
_FEWEST_ROWS = 16  # slowness alone never makes a chunk smaller


def _column(name: object, values: ArrayLike, count: int) -> np.ndarray:
    """Check one of the arrays that the function returned for `count` replicates, and copy it."""
    if not isinstance(name, str):
        raise TypeError(f"the simulator's arrays need names that are text, unlike {name!r:.80}")
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"the rows of the simulator's {name!r} differ in length; pad them") from None
    is_text = array.dtype.kind in "UT" or (
        array.dtype == object and all(isinstance(x, str) for x in array.flat)
    )
    if array.shape[:1] != (count,) or not array.size or not (is_text or array.dtype.kind in "biuf"):
        raise ValueError(
            f"the simulator's {name!r} must be numbers or text with a row for each of {count:,} replicates, "
            f"not {array.dtype.name} of shape {array.shape}"
        )
    # A copy, since the simulator may write to the same memory in its next call.
    return array.astype(object if is_text else array.dtype)


def _simulated(simulator: Function, ids: range) -> tuple[Part, int]:
    """Call the function on a chunk, and give its arrays as a part, with the bytes that they take."""
    returned = simulator(ids)
    if not isinstance(returned, Mapping) or not returned:
        raise TypeError(f"the simulator must return a dict of arrays, not {returned!r:.80}")
    columns = {name: _column(name, values, len(ids)) for name, values in returned.items()}
    part = Part({"replicate": id_array(ids)} | {column_name(x): columns[x] for x in columns}, {})
    texts = (sum(map(len, column.flat)) for column in columns.values() if column.dtype == object)
    return part, part.nbytes + sum(texts)


def _check_form(first: ColumnTypes, form: ColumnTypes) -> None:
    """Refuse a chunk whose arrays differ in name, type or shape from those of the first, kept in `first`."""
    if not first:
        first |= form
    for name in first | form:
        if first.get(name) != form.get(name):
            raise ValueError(
                f"a row of the simulator's {name!r} is {first.get(name, 'absent')} in one chunk and "
                f"{form.get(name, 'absent')} in another; give it one type, and pad it to a fixed width"
            )


@dataclass(frozen=True, kw_only=True, eq=False)
class _Mapped(Model):
    """A model that is any Python function of replicate ids."""

    function: Function


@simulator_for.register(_Mapped)
class _MappedSimulator(Simulator):
    """Its tasks call the user's function, and its fingerprint is that of the function."""

    model: _Mapped
    result = Arrays
    _digests: dict[str, str] | UnknowableError

    def digests(self, count: int) -> dict[str, str]:
        if isinstance(self._digests, UnknowableError):
            raise self._digests
        return self._digests

    def prepared(self) -> Prepared:
        function, ids = self.model.function, replicate_ids(self.options.replicates, {})
        assert isinstance(ids, range)
        if self.options.out is not None:
            # The fingerprint is taken before the function's first call, which may change what it reads.
            try:
                self._digests = Fingerprinter(function=function, out=Path(self.options.out)).digests_within(
                    function
                )
            except UnknowableError as error:
                self._digests = error
                reason = f"the function uses {error}, which has no fingerprint"
                if self.execution.shard is not None:
                    raise ValueError(f"shards could not be told to belong together: {reason}") from None
                warnings.warn(f"this run cannot be continued or extended later: {reason}", stacklevel=4)
        sizer = ChunkSizer.of(self.execution, len(ids), self.execution.chunk_size or _FEWEST_ROWS)

        def task_for(_: int, rows: slice) -> Task:
            return partial(sizer.run, partial(_simulated, function, ids[rows]), len(ids[rows]))

        return Prepared(
            ids, {}, Work(sizer.plan, len(ids), alike=False, watch=partial(_check_form, {})), task_for
        )


def map_replicates(
    simulator: Function,
    replicates: int | range,
    out: str | PathLike[str] | None = None,
    execution: Execution | None = None,
    *,
    overwrite: bool = False,
) -> Mapping[str, np.ndarray]:
    """Call a simulator on chunks of replicate ids, on all cores or on a cluster, and join what it returns.

    Args:
        simulator: A function that takes a range of replicate ids, and returns a dict of arrays with a row for
            each id. It should pass those ids and a fixed seed to every simulation that it calls, so that a
            row depends on its id alone. Several threads call it at a time.
        replicates: The number of replicates, or a range of their ids.
        out: A folder to stream the arrays to. The result is then an `Arrays`, which reads them as they are
            asked for. The same call continues a run that was stopped, and more replicates extend it. It is
            refused if the function's code, or any value that it reads, has changed since.
        execution: How to run: the cores, the cluster, the shard or the size of chunks.
        overwrite: Whether to replace a different run that `out` already holds.

    Returns:
        The arrays of all replicates by name, with their rows in the order of the ids.

    Example:
        >>> from zombi_jax.species import simulate_species_tree
        >>> def ages(ids):
        ...     return {"age": simulate_species_tree(1.0, n_extant=5, replicates=ids, seed=1).age}
        >>> map_replicates(ages, 100)["age"].shape
        (100,)
    """
    if not callable(simulator):
        raise TypeError(f"simulator must be a function of a range of ids, not {simulator!r:.80}")
    if replicates is None or not isinstance(ids := replicate_ids(replicates, {}), range):
        raise TypeError(f"replicates must be a count or a range of ids, not {replicates!r:.80}")
    options = Options.of(seed=0, replicates=ids, out=out, overwrite=overwrite, execution=execution)
    arrays = run(_Mapped(function=simulator), options)
    return dict(arrays) if out is None else arrays
