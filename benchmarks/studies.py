"""Model files: their speed beside the calls in memory, their memory, and a Dask cluster."""

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from benchmarks.measure import Row, at_least, at_most, command, on_cores, pinned, seconds, within

STATISTICS = ["crown_age", "gamma", "colless", "sackin"]
MODEL = """seed = 1
[species]
birth = "uniform(0.5, 1.5)"
death = 0.3
until_extant = {tips}
keep = {keep}
"""
EXAMPLE = Path(__file__).parent.parent / "examples" / "four_levels.toml"
TREES = 2_000_000


def _model(folder: str, tips: int) -> Path:
    path = Path(folder, f"{tips}.toml")
    path.write_text(MODEL.format(tips=tips, keep=STATISTICS))
    return path


def _in_memory() -> float:
    import numpy as np

    from zombi_jax import species, stats

    def work(count: int) -> None:
        births = np.random.default_rng(1).uniform(0.5, 1.5, count)
        stats.summarize(species.simulate_species_tree(births, 0.3, until_extant=100, seed=1), STATISTICS)

    work(1000)
    return TREES / seconds(lambda: work(TREES))


def _on_cluster(workers: int, folder: str) -> float:
    """Each worker has a core to itself, which it shares with the scheduler and with this process."""
    import os

    from distributed import Client, LocalCluster

    from zombi_jax import Execution, study

    def pin(core: int) -> None:
        for thread in os.listdir("/proc/self/task"):  # noqa: PTH208
            os.sched_setaffinity(int(thread), [core])

    with ExitStack() as stack:
        settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        client = stack.enter_context(Client(stack.enter_context(LocalCluster(n_workers=workers, **settings))))
        for address, core in zip(client.nthreads(), sorted(os.sched_getaffinity(0)), strict=False):
            client.run(pin, core, workers=[address])
        for replicates in 100_000, TREES // 2:
            began, out = time.perf_counter(), Path(folder, f"cluster{workers}-{replicates}")
            study.run(_model(folder, 100), out, replicates=replicates, execution=Execution(executor=client))
        return replicates / (time.perf_counter() - began)


def studies() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        outs = (Path(folder, str(number)) for number in count())

        def run(model: Path, *flags: object) -> tuple[float, float]:
            with pinned(2):
                return command(sys.executable, "-m", "zombi_jax", "run", model, "--out", next(outs), *flags)

        yield within("Command: the README's four levels, two cores", run(EXAMPLE)[0], 60, "s")
        speed = TREES / run(_model(folder, 100), "--replicates", TREES)[0]
        job = "Command: four statistics of two million trees, two cores"
        yield at_least(job, f"{speed:,.0f} /s", speed / on_cores(2, _in_memory), 0.8, "warm calls in memory")
        small, large = (run(_model(folder, 20), "--replicates", each)[1] for each in ("1e6", "1e7"))
        yield at_most(
            "Peak memory, ten million 20-tip trees", f"{large:.2f} GB", large / small, 1.1, "one million"
        )
        one, two = (on_cores(2, _on_cluster, workers, folder) for workers in (1, 2))
        yield at_least("Two one-core Dask workers", f"{two:,.0f} /s", two / one, 1.6, "one worker")
