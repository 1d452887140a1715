"""Adapters that let sbi, sbijax and BayesFlow call a simulator written for `inference.simulate`.

None of those libraries is imported. "Features" are the simulator's arrays side by side in one matrix, as
`inference.features` gives them.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from zombi_jax.inference.prior import PriorLike
from zombi_jax.inference.sampling import UserSimulator, simulate
from zombi_jax.inference.seeds import seed_from
from zombi_jax.inference.training import features
from zombi_jax.inputs.checks import resolve_seed
from zombi_jax.inputs.labels import vector_in_order
from zombi_jax.inputs.traced import require_concrete

Tensor: TypeAlias = Any  # a PyTorch tensor or a NumPy array; PyTorch is no dependency


def _flat(values: ArrayLike) -> np.ndarray:
    """Turn a single column into a vector. These libraries give a scalar parameter as a column."""
    values = np.asarray(values)
    return values[:, 0] if values.shape[1:] == (1,) else values


def _features_at(
    table: PriorLike, simulator: UserSimulator, seed: int, fill: float | None, options: dict[str, Any]
) -> np.ndarray:
    """The features of one simulation for each row of a table of parameters."""
    # Each call has a seed of its own, so there is no need to check that batches do not share draws.
    options = {"check": False, **options}
    return simulate(table, simulator, seed=seed, **options).matrices(fill)[1]


def for_sbi(
    simulator: UserSimulator, names: Sequence[str], *, fill: float | None = None, **options: Any
) -> Callable[[Tensor], Tensor]:
    """Adapt a simulator to sbi's `simulate_for_sbi`.

    Args:
        simulator: A simulator as for `inference.simulate`.
        names: The name of the parameter in each column of sbi's matrix `theta`.
        fill: A number that replaces NaN, as in `inference.features`.
        options: Keywords of `inference.simulate`, such as `condition`.

    Returns:
        A function from `theta` to a matrix of features, which is a tensor if `theta` is one. Its seed comes
            from NumPy's global state, which sbi sets.
    """

    def run(theta: Tensor) -> Tensor:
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
    simulator: UserSimulator, *, fill: float | None = None, **options: Any
) -> Callable[[jax.Array, Mapping[str, ArrayLike]], jax.Array]:
    """Adapt a simulator to `sbijax.simulate`.

    Args:
        simulator: A simulator as for `inference.simulate`.
        fill: A number that replaces NaN, as in `inference.features`.
        options: Keywords of `inference.simulate`, such as `condition`.

    Returns:
        A function from one JAX key and a dict of batched parameters to a matrix of features. It cannot run
            under `jit`.
    """

    def run(seed: jax.Array, theta: Mapping[str, ArrayLike]) -> jax.Array:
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
    """A prior and a simulator as one BayesFlow simulator, which has the method `sample`.

    Each call of `sample` goes on to replicate ids that have not been used yet.

    Args:
        prior, simulator: As for `inference.simulate`.
        seed: The seed of all batches. With None, one is chosen and kept as the attribute `seed`.
        fill: A number that replaces NaN, as in `inference.features`.
        options: Keywords of `inference.simulate`, such as `condition`.
    """

    _lock = threading.Lock()

    def __init__(
        self,
        prior: Mapping[str, object],
        simulator: UserSimulator,
        *,
        seed: int | None = None,
        fill: float | None = None,
        **options: Any,
    ) -> None:
        self._prior, self._simulator, self._fill, self._options = prior, simulator, fill, options
        self.seed, self._used, self._copies = resolve_seed(seed), 0, 0

    def __getstate__(self) -> dict[str, object]:
        """Each copy gets a seed of its own, or the processes of `sample_parallel` would repeat each other."""
        with self._lock:
            self._copies += 1
            return vars(self) | {"seed": seed_from(f"{self.seed} {self._copies}".encode())}

    def sample(
        self, batch_shape: int | Sequence[int] | None = None, **given: ArrayLike
    ) -> dict[str, np.ndarray]:
        """Simulate a batch, and return each parameter by name and the features as "x".

        A scalar parameter is returned as a column.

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
