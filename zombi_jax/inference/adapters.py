"""A simulator of `inference.simulate` in the forms that other libraries call. None of them is imported.

`options` are keywords of `simulate`, such as `condition`. `fill` is as in `features`.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from zombi_jax.inference.sampling import Simulator, simulate
from zombi_jax.inference.seeds import seed_from
from zombi_jax.inference.training import features
from zombi_jax.inputs.checks import resolve_seed
from zombi_jax.inputs.labels import vector_in_order
from zombi_jax.inputs.traced import require_concrete


def _flat(values: Any) -> np.ndarray:
    """These libraries give one number a row as a column."""
    values = np.asarray(values)
    return values[:, 0] if values.shape[1:] == (1,) else values


def _features_at(table: Any, simulator: Simulator, seed: int, fill: float | None, options: Any) -> np.ndarray:
    # Each call has a seed of its own, so there is no need to check that batches do not share draws.
    return simulate(table, simulator, seed=seed, **{"check": False} | options).matrices(fill)[1]


def for_sbi(
    simulator: Simulator, names: Sequence[str], *, fill: float | None = None, **options: Any
) -> Callable[[Any], Any]:
    """A function from a matrix with a column for each of `names` to the features. A tensor gives one."""

    def run(theta: Any) -> Any:
        theta = vector_in_order("theta", theta, names)
        table = np.asarray(theta.detach().cpu() if hasattr(theta, "detach") else theta, float)
        if table.shape[1:] != (len(names),):
            raise ValueError(
                f"theta needs a column for each of {list(names)}, but has the shape {table.shape}"
            )
        seed = seed_from(np.random.bytes(8))  # noqa: NPY002 (sbi passes no seed, but sets this global state)
        x = _features_at(dict(zip(names, table.T, strict=True)), simulator, seed, fill, options)
        return theta.new_tensor(x) if hasattr(theta, "new_tensor") else x

    return run


def for_sbijax(
    simulator: Simulator, *, fill: float | None = None, **options: Any
) -> Callable[[Any, Mapping[str, Any]], Any]:
    """A function from one key and a dict of batched parameters to a matrix of features."""

    def run(seed: Any, theta: Mapping[str, Any]) -> Any:
        require_concrete({"the key": seed, **theta})
        number = seed_from(np.asarray(jax.random.key_data(seed)).tobytes())
        table = {name: _flat(values) for name, values in theta.items()}
        return jnp.asarray(_features_at(table, simulator, number, fill, options))

    return run


def _by_replicate(name: str, values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """A parameter that BayesFlow gives for a batch of some shape, as one number or a row per replicate."""
    values = np.asarray(values)
    if values.size == 1:
        return values.reshape(())
    if values.shape[: len(shape)] == shape:
        values = values.reshape(prod(shape), *values.shape[len(shape) :])
    if len(values) != prod(shape):
        raise ValueError(
            f"{name} has the shape {values.shape}, but must be one number or begin with the batch's {shape}"
        )
    return _flat(values)


class ForBayesFlow:
    """Has the `sample` method of a BayesFlow simulator. Each call goes on to replicates not yet used."""

    _lock = threading.Lock()

    def __init__(
        self,
        prior: Mapping[str, Any],
        simulator: Simulator,
        *,
        seed: int | None = None,
        fill: float | None = None,
        **options: Any,
    ) -> None:
        self._prior, self._simulator, self._fill, self._options = prior, simulator, fill, options
        self.seed, self._used, self._copies = resolve_seed(seed), 0, 0

    def __getstate__(self) -> dict[str, Any]:
        """Each copy gets a seed of its own, or the processes of `sample_parallel` would repeat each other."""
        with self._lock:
            self._copies += 1
            return vars(self) | {"seed": seed_from(f"{self.seed} {self._copies}".encode())}

    def sample(
        self, batch_shape: int | Sequence[int] | None = None, **given: ArrayLike
    ) -> dict[str, np.ndarray]:
        """Simulate a batch. Gives each parameter by name, a number as a column, and the features as "x".

        Args:
            batch_shape: The number of replicates, or the leading axes of every array. As in BayesFlow, it
                may also be called `batch_size`.
            given: In a `SequentialSimulator`, the outputs of the earlier simulators. One that has the name
                of a parameter takes the place of its prior, and the others are ignored. It is one value for
                the whole batch, or has the batch's leading axes.
        """
        size = given.pop("batch_size", None) if batch_shape is None else batch_shape
        if size is None:
            raise TypeError("sample needs batch_shape, the number of replicates")
        shape = tuple(np.atleast_1d(size).tolist())
        if "x" in self._prior:
            raise ValueError("the features are called 'x', so give that parameter another name")
        prior = {
            name: _by_replicate(name, given[name], shape) if name in given else entry
            for name, entry in self._prior.items()
        }
        with self._lock:
            ids = range(self._used, self._used + prod(shape))
            self._used = ids.stop
        options: dict[str, Any] = {"check": not ids.start} | self._options
        made = simulate(prior, self._simulator, ids, seed=self.seed, **options)
        arrays = {name: features({name: values}) for name, values in made.parameters.items()}
        return {
            name: x.reshape(*shape, -1) for name, x in (arrays | {"x": made.matrices(self._fill)[1]}).items()
        }
