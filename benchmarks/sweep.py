"""Every feature through every interface, with values that nothing was tuned to. The worst rows come first.

`python -m benchmarks.sweep LEVEL...` times the models of some levels alone.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count as counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jax
import numpy as np

from benchmarks.cases import LEVELS, Each, ladder, ladder_text, tree
from benchmarks.measure import (
    ANALYSIS,
    SIZE,
    Row,
    at_most,
    command,
    on_cores,
    per_second,
    pinned,
    seconds,
    within,
)
from zombi_jax import encode, genomes, sequences, species, stats, traits
from zombi_jax.stats.summarize import names_for

WINDOW = 0.25
Ranked = tuple[float, Row]


def ranked(job: str, ours: str, ratio: float, target: float, of: str) -> Ranked:
    return ratio / target, at_most(job, ours, ratio, target, of)


def worst_first(rows: Iterable[Ranked]) -> list[Row]:
    return [row for _, row in sorted(rows, key=lambda each: -each[0])]


def _models(name: str) -> list[Ranked]:
    def nanoseconds(changes: dict[str, Any]) -> float:
        return 1e9 / per_second(lambda count, seed: level.work(level.run(changes, count, seed)), WINDOW)

    level, rows = LEVELS[name](), []
    plain = nanoseconds({})
    for case, (target, changes) in level.cases.items():
        time = nanoseconds(changes)
        rows.append(
            ranked(f"Per {level.unit}, {name}, {case}", f"{time:.3g} ns", time / plain, target, "plain")
        )
    return rows


def models(names: Iterable[str] = LEVELS) -> list[Row]:
    return worst_first(row for name in names for row in on_cores(1, _models, name))


def best(call: Callable[[], Any]) -> float:
    return min(seconds(call) for _ in range(3))


def _summaries() -> list[Ranked]:
    options = {
        "ltt": {"ltt_ages": np.linspace(0, 5, 20)},
        "nltt_distance": {"reference": tree()},
        "pattern_counts": {"pattern_tips": [0, 1]},
    }
    of_trees = names_for("SpeciesTrees")
    own = [name for name in names_for("Traits") if name not in of_trees]
    jobs = [
        ("trees", "wide prior", {"death": Each(0.001, 0.9)}, 20_000, [*of_trees, "cblv", "cdv"]),
        ("trees", "10,000 tips", {"until_extant": 10_000}, 200, ["gamma", "colless", "b1", "nltt"]),
        ("Mk history", "a tree each", {"trees": tree(count=10_000)}, 10_000, [*own[:2], "cdv"]),
        ("Brownian motion", "a tree each", {"trees": tree(count=10_000)}, 10_000, own[2:]),
        ("Mk history", "a ladder", {"trees": ladder(1000)}, 1000, ["parsimony"]),
        ("gene families", "heavy transfer", {"transfer": 0.5, "loss": 0.7}, 100, names_for("Genomes")[:-3]),
        (
            "ordered genomes",
            "inversions",
            {"trees": tree(20), "inversion": 5},
            200,
            names_for("Genomes")[-3:],
        ),
        ("sequences", "proteins", {"model": sequences.wag(), "length": 300}, 1000, names_for("Sequences")),
    ]
    rows = []
    for level, case, changes, count, names in jobs:
        simulate = partial(LEVELS[level]().run, changes, count, 1)
        data, simulation = simulate(), best(simulate)
        for name in names:
            summary = partial(stats.summarize, data, name, **options.get(name, {}))
            time = best(partial(getattr(encode, name), data, 100) if name in ("cblv", "cdv") else summary)
            job = f"{name}, {level}, {case}"
            rows.append(
                ranked(job, f"{count / time:,.0f} /s", time / simulation, ANALYSIS, "the simulation's time")
            )
    return rows


def summaries() -> list[Row]:
    return worst_first(on_cores(1, _summaries))


def _texts_of(tips: int, folder: Path) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Readers and exports, on one tree of this size."""

    def saved(name: str, text: str) -> Path:
        (path := folder / f"{tips}{name}").write_text(text)
        return path

    trees, outs = tree(tips), (folder / f"{tips}-{number}" for number in counter())
    newick, names = trees[0].newick(extant=True), trees[0].tip_names
    extant = species.parse_trees(newick)
    results = {
        "trees": trees,
        "traits": traits.simulate_discrete(trees, states=2, switch=0.5, seed=1),
        "genes": genomes.simulate_genomes_family(
            trees, duplication=0.1, loss=0.1, initial_families=5, seed=1
        ),
        "gene orders": genomes.simulate_genomes_ordered(trees, inversion=0.5, initial_families=5, seed=1),
        "sequences": sequences.simulate_sequences(trees, model=sequences.jc69(), length=500, seed=1),
    }
    for name, result in results.items():
        yield f"export {name}", lambda result=result: result.export(next(outs))
        yield f"store {name}", lambda result=result: result.write(next(outs))
    yield "export PHYLIP", lambda: results["sequences"].export(next(outs), format="phylip")
    yield "read Newick", partial(species.read_trees, saved(".nwk", newick))
    yield "read a ladder", partial(species.read_trees, saved(".tre", ladder_text(tips)))
    yield (
        "read NEXUS",
        partial(species.read_trees, saved(".nex", f"#NEXUS\nbegin trees; tree a = {newick} end;")),
    )
    yield "read tips", partial(traits.read_tips, extant, saved(".csv", "".join(f"{x},1.5\n" for x in names)))
    table = "\n".join(
        "\t".join(row) for row in [["family", *names], *([f"f{i}", *"1" * tips] for i in range(20))]
    )
    yield "read counts", partial(genomes.read_counts, saved(".tsv", table), extant)
    fasta = saved(".fa", "".join(f">{name}\n{'ACGT' * 125}\n" for name in names))
    yield "read FASTA", partial(sequences.read_alignment, fasta, "ACGT", extant)


def _texts() -> list[Ranked]:
    with TemporaryDirectory() as folder:
        small, large = (
            {job: best(call) / tips for job, call in _texts_of(tips, Path(folder))} for tips in (2000, 20_000)
        )
    return [
        ranked(f"Per tip, {job}, 20,000 tips", f"{time * 1e6:.3g} µs", time / small[job], SIZE, "2,000 tips")
        for job, time in large.items()
    ]


def texts() -> list[Row]:
    return worst_first(on_cores(1, _texts))


# By level of `LEVELS`: its command, the keywords of its plain model, and a count that takes some seconds.
_COMMANDS: dict[str, tuple[str, dict[str, Any], int]] = {
    "trees": ("species", {"birth": 1, "death": 0.3, "until_extant": 100}, 500_000),
    "joint runs": (
        "joint",
        {
            "birth": "DrivenBy('trait', {1: 1.5})",
            "death": 0.3,
            "until_extant": 100,
            "states": 2,
            "switch": 0.3,
        },
        250_000,
    ),
    "Brownian motion": ("traits", {"rate": 1}, 500_000),
    "Mk history": ("traits", {"states": 2, "switch": 0.5}, 300_000),
    "gene families": (
        "genomes",
        {"duplication": 0.2, "transfer": 0.1, "loss": 0.25, "origination": 0.5},
        3000,
    ),
    "sequences": ("sequences", {"model": "hky85(2)", "length": 1000, "substitution": 0.03}, 15_000),
}


def _in_memory(name: str, count: int) -> float:
    level = LEVELS[name]()
    return count / per_second(lambda count, seed: len(level.run({}, count, seed)))


def _interfaces(name: str, folder: Path) -> Iterator[Ranked]:
    level, keywords, count = _COMMANDS[name]
    flags = [word for key, value in keywords.items() for word in (f"--{key.replace('_', '-')}", value)]
    lines = [f"[{level}]", *(f"{key} = {value!r}" for key, value in keywords.items())]
    if level not in ("species", "joint"):
        (folder / "tree.nwk").write_text(tree()[0].newick())
        flags += ["--tree", folder / "tree.nwk", "--ragged", "extinct"]
        lines += ["[species]", "tree = 'tree.nwk'", "ragged = 'extinct'"]
    (folder / "model.toml").write_text("\n".join(lines))
    memory = on_cores(1, _in_memory, name, count)
    for way, words in ("command", [level, *flags]), ("model file", ["run", folder / "model.toml", "--out"]):
        with pinned(1):
            _, small, large = (
                command(sys.executable, "-m", "zombi_jax", *words, folder, "--force", "--replicates", each)[0]
                for each in (1, 1, count)
            )
        yield small / 3, within(f"One replicate, {name}, a repeated {way}", small, 3, "s")
        job, time = f"{count:,} replicates, {name}, {way}, but for its start", large - small
        yield ranked(job, f"{count / time:,.0f} /s", time / memory, ANALYSIS, "the time in memory")
        for manifest in [*folder.glob("*/manifest.json")]:
            manifest.unlink()


def interfaces() -> list[Row]:
    rows: list[Ranked] = []
    for name in _COMMANDS:
        with TemporaryDirectory() as folder:
            rows += _interfaces(name, Path(folder))
    return worst_first(rows)


def _compilation(name: str) -> list[Row]:
    seen: list[str] = []
    level = LEVELS[name]()
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: seen.append(event))
    first, varied = seconds(lambda: level.run({}, 1, 0)), level.cases["a wide prior"][1]
    for lap, rng in enumerate(map(np.random.default_rng, range(4))):
        seen.clear()
        for count in np.geomspace(1, 20 if "gen" in name else 2000, 15).astype(int).tolist():
            tips = int(rng.integers(2, 300))
            size = (
                {"trees": tree(tips)}
                if "trees" in level.plain
                else {}
                if name == "SIR"
                else {"until_extant": tips}
            )
            for changes in size, size | varied:
                level.run(changes, count + lap, lap)
    again = sum(event.endswith("backend_compile_duration") for event in seen)
    job = f"Compilations in the last 30 of 120 calls with new values and sizes, {name}"
    rows = [Row(job, str(again), "", "0", not again)]
    # The drivers of the cases are Mk histories, so that model has been compiled already.
    return rows + [within(f"First call, {name}", first, 5, "s")] * (name != "Mk history")


def compilation() -> list[Row]:
    return [row for name in LEVELS for row in on_cores(1, _compilation, name)]


if __name__ == "__main__":
    for row in models(sys.argv[1:]):
        print(*row, sep=" | ")
