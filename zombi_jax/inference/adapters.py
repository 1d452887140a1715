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

from zombi_jax.inference.sampling import Simulator, simulate
from zombi_jax.inference.seeds import seed_from
from zombi_jax.inference.training import features
from zombi_jax.inputs import resolve_seed
from zombi_jax.traced import require_concrete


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
        self.seed, self._used = resolve_seed(seed), 0

    def sample(self, batch_size: int | tuple[int, ...], **pinned: Any) -> dict[str, np.ndarray]:
        """The parameters by name, a column for a number, and the features as "x". Keywords pin parameters."""
        shape = tuple(np.atleast_1d(batch_size).tolist())
        if unknown := pinned.keys() - self._prior.keys():
            raise TypeError(
                f"there is no parameter {unknown.pop()!r}; the prior has {', '.join(self._prior)}"
            )
        if "x" in self._prior:
            raise ValueError("the features are called 'x', so give that parameter another name")
        with self._lock:
            ids = range(self._used, self._used + prod(shape))
            self._used = ids.stop
        prior = {**self._prior, **{name: _flat(values) for name, values in pinned.items()}}
        options: dict[str, Any] = {"check": not ids.start} | self._options
        made = simulate(prior, self._simulator, ids, seed=self.seed, **options)
        arrays = {name: features({name: values}) for name, values in made.parameters.items()}
        return {
            name: x.reshape(*shape, -1) for name, x in (arrays | {"x": made.matrices(self._fill)[1]}).items()
        }
