"""Stored runs and exports. They go to the temporary folder, which needs 4 GB."""

import sys
from collections.abc import Callable
from itertools import count as counter
from pathlib import Path
from tempfile import TemporaryDirectory

from zombi2 import species as zombi2

from benchmarks.measure import (
    ANALYSIS,
    Row,
    at_least,
    at_most,
    command,
    on_cores,
    per_second,
    pinned,
    seconds,
    within,
)
from benchmarks.trees import PLAIN, trees_per_second
from zombi_jax import load
from zombi_jax.species import simulate_species_tree


def _writing(folder: Path) -> list[Row]:
    names = counter()

    def speed(write: Callable[[Path, int, int], object]) -> float:
        return per_second(lambda count, seed: (write(folder / str(next(names)), count, seed), count)[1])

    def stream(out: Path, count: int, seed: int) -> None:
        simulate_species_tree(**PLAIN, replicates=count, seed=seed, out=out)

    def export(out: Path, count: int, seed: int) -> None:
        simulate_species_tree(**PLAIN, replicates=count, seed=seed).export(out)

    def peer_export(out: Path, count: int, seed: int) -> None:
        for replicate in range(count):
            tree = zombi2.simulate_species_tree(1.0, 0.3, n_extant=100, seed=seed * count + replicate)
            tree.write(out, ["complete", "extant", "events", "fates"])

    plain, streamed, exported, peer = trees_per_second(**PLAIN), *map(speed, (stream, export, peer_export))
    return [
        at_most(
            "Simulate and write Parquet",
            f"{streamed:,.0f} /s",
            plain / streamed,
            ANALYSIS,
            "the time in memory",
        ),
        at_least(
            "Simulate and export text", f"{exported:,.0f} /s", exported / peer, 5, f"ZOMBI2 ({peer:,.0f} /s)"
        ),
    ]


def files() -> list[Row]:
    with TemporaryDirectory() as name:
        rows = on_cores(1, _writing, Path(name))
    flags = ["--death", 0.3, "--until-extant", 20, "--replicates", 10**7, "--seed", 1, "--quiet"]
    with TemporaryDirectory() as name, pinned(2):
        time, memory = command(sys.executable, "-m", "zombi_jax", "species", name, *flags)
        reading = seconds(lambda: load(name)[7_654_321])
    return [
        *rows,
        Row("Command: ten million 20-tip trees, two cores", f"{time:.1f} s"),
        within("Its peak memory", memory, 1.5, "GB"),
        Row("Open that run and read one tree", f"{reading * 1e3:.0f} ms"),
    ]
