"""Time courses of networks: what pooling costs, their memory, and model files beside the calls."""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from benchmarks.measure import Row, at_least, at_most, command, on_cores, per_second, pinned, seconds
from benchmarks.processes import SIR, ring
from zombi_jax import gillespie, study

DECAY = "--reactions", "{'0 -> A': 5, 'A -> 0': 1}", "--total-time", 1, "--every", 0.2


def _model_file(reactions: dict[str, float], start: dict[str, int], time: float) -> str:
    """A model file in which every rate has a factor with a prior."""
    lines = ["seed = 1", "[parameters]", 'k = "uniform(0.9, 1.1)"', "[gillespie]", f"total_time = {time}"]
    lines += [f"every = {time / 50}", 'keep = ["time_course"]', "[gillespie.start]"]
    lines += [f"{name} = {number}" for name, number in start.items()]
    return "\n".join([*lines, "[gillespie.reactions]", *(f'"{x}" = "{y} * k"' for x, y in reactions.items())])


def _beside_simulating(job: str, model: tuple[dict[str, float], dict[str, int], float]) -> list[Row]:
    reactions, start, time = model
    network, times = gillespie.Reactions(reactions, start), np.linspace(0, time, 51)
    kept, pooled = (
        per_second(
            lambda n, seed, call=call: len(call(network, time, times=times, replicates=n, seed=seed)), 2
        )
        for call in (gillespie.simulate, gillespie.time_course)
    )
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.toml")).write_text(_model_file(*model))
        study.run(path, Path(folder, "warm"), replicates=10)
        runs = round(15 * pooled)
        in_file = runs / seconds(partial(study.run, path, Path(folder, "out"), replicates=runs))
    return [
        at_least(
            f"Time course of {job} at 51 times", f"{pooled:,.0f} /s", pooled / kept, 0.8, "the kept runs"
        ),
        at_least(
            "The same from a model file, with a prior",
            f"{in_file:,.0f} /s",
            in_file / pooled,
            0.5,
            "the call",
        ),
    ]


def time_courses() -> Iterator[Row]:
    for job, model in ("SIR", SIR), ("3,000 reactions", ring(3000)):
        yield from on_cores(1, _beside_simulating, job, model)
    with tempfile.TemporaryDirectory() as folder, pinned(2):
        outs = (Path(folder, str(number)) for number in count())
        words = sys.executable, "-m", "zombi_jax", "gillespie", *DECAY, "--time-course", "--replicates"
        (_, small), (time, large) = (command(*words, runs, next(outs)) for runs in (3 * 10**7, 3 * 10**8))
    yield Row("Command: the time course of 300 million short runs, two cores", f"{time:.0f} s")
    yield at_most("Its peak memory", f"{large:.2f} GB", large / small, 1.1, "30 million")
