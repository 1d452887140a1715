"""The steps of `benchmarks.gpu` that are not tests. Each prints a line of JSON as soon as it has a result."""

import json
import platform
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.measure import seconds
from benchmarks.pure import jobs
from zombi_jax import Execution, pure, sequences, species, validate
from zombi_jax.engine.devices import on_cpu
from zombi_jax.engine.host import core_count

Results = Iterator[dict[str, Any]]
LOCKSTEP = Execution("lockstep", progress=False)
HKY = {"model": sequences.hky85(2.0, (0.3, 0.2, 0.2, 0.3)), "length": 1000, "divergence": 0.2}
SAMPLE = 1024  # replicates, which tell the mean number of events
# By job: the most replicates on a GPU in an ordinary call, and in one batch of the pure function.
MOST = {
    "trees to 100 tips": (2**20, 2**18),
    "SIR": (2**21, 2**20),
    "HKY85": (2**14, 2**14),
    "gene counts": (2**14, 2**14),
}


def device() -> Results:
    devices = jax.local_devices()
    yield {
        "device": devices[0].device_kind,
        "is_gpu": devices[0].platform == "gpu",
        "devices": len(devices),
        "machine": platform.machine(),
        "cores": core_count(),
        "python": platform.python_version(),
        "jax": jax.__version__,
    }


def validation() -> Results:
    events = 10**6 if on_cpu() else 10**7
    report = validate.check_installation(events, seed=1, execution=LOCKSTEP)
    yield {"verdict": report.verdict, "events": report.events}
    if not report.passed:
        sys.exit(str(report))


def job_named(name: str) -> tuple[Callable[..., Any], Callable[..., Any], species.SpeciesTrees]:
    """The pure function and the ordinary call, as in `benchmarks.pure`, and their tree."""
    if name != "HKY85":
        return *jobs()[name], species.simulate_species_tree(1.0, 0.3, until_extant=100, seed=1)
    return (
        lambda key, _, tree: pure.sequences(key, tree, **HKY),
        lambda _, trees, **run: sequences.simulate_sequences(trees, **HKY, **run),
        species.simulate_species_tree(1.0, n_extant=100, seed=1),
    )


def _work(name: str) -> tuple[float, str]:
    """The mean work in a replicate, and its unit."""
    _, ragged, tree = job_named(name)
    if name == "HKY85":
        return HKY["length"] * len(tree.nodes.parent), "site-branches"
    counts = ragged(1.0, tree, replicates=SAMPLE, seed=0).event_counts
    return sum(each.mean() for each in counts.values()), "events"


def _timed(call: Callable[[int, int], float], most: int, each: float, unit: str) -> Results:
    """`call(replicates, seed)` tells the share that were complete. A small run comes first, to be safe."""
    for count in [most // 128] if on_cpu() else [most // 16, most]:
        first, shares = seconds(partial(call, count, 1)), []
        spent = seconds(lambda count=count, shares=shares: shares.append(call(count, 2)))
        yield {
            "replicates": count,
            f"{unit} per second": round(count * shares[0] * each / spent),
            "seconds": round(spent, 4),
            "seconds with compilation": round(first, 2),
            "complete": shares[0],
        }


def ordinary(name: str) -> Results:
    _, ragged, tree = job_named(name)

    def call(count: int, seed: int) -> float:
        return float(np.mean(ragged(1.0, tree, replicates=count, seed=seed, execution=LOCKSTEP).status == 0))

    return _timed(call, MOST[name][0], *_work(name))


def reduced(name: str) -> Results:
    fixed, _, tree = job_named(name)

    @partial(jax.jit, static_argnums=0)
    def means(count: int, seed: int, tree: Any) -> Any:
        results = jax.vmap(fixed, (0, None, None))(pure.key(seed, jnp.arange(count)), 1.0, tree)
        # Every output counts, so that the compiler can leave none out.
        return jnp.mean(results.status == 0), jax.tree.map(jnp.mean, results)

    with jax.enable_x64(True):
        arrays = pure.tree_arrays(tree[0])
        yield from _timed(lambda *x: float(jax.device_get(means(*x, arrays))[0]), MOST[name][1], *_work(name))


if __name__ == "__main__":
    steps = {"device": device, "validation": validation, "ordinary": ordinary, "pure": reduced}
    for result in steps[sys.argv[1]](*sys.argv[2:]):
        print(json.dumps(result), flush=True)
