"""The DNA of nucleotide genomes beside ZOMBI2, and the memory that a bacterial genome takes."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import zombi2.genomes
import zombi2.sequences

from benchmarks.genomes import both_trees
from benchmarks.measure import Row, at_least, command, on_cores, per_second, seconds, within
from benchmarks.nucleotides import EVENTS, SIZES, TARGET
from benchmarks.sequences import FREQUENCIES, HKY
from zombi_jax.genomes import simulate_genomes_nucleotide
from zombi_jax.sequences import simulate_sequences

_JOB, _DIVERGENCE = SIZES["100 kb"] | EVENTS, 0.2
_MOST_GB = 2


def ours(count: int, seed: int) -> int:
    """Simulate some genomes and their DNA, and spell out that of every extant tip."""
    genomes = simulate_genomes_nucleotide(both_trees(100)[0], **_JOB, replicates=count, seed=seed)
    result = simulate_sequences(genomes, model=HKY, divergence=_DIVERGENCE, seed=seed)
    return sum(bool(one.genomes()) for one in result)


def theirs(seed: int) -> None:
    """The same for one replicate of ZOMBI2."""
    genomes = zombi2.genomes.simulate_genomes_nucleotide(both_trees(100)[1], **_JOB, seed=seed)
    model = zombi2.sequences.hky85(2.0, FREQUENCIES)
    dict(zombi2.sequences.simulate_sequences(genomes, model=model, divergence=_DIVERGENCE, seed=seed).genomes)


def _beside_zombi2() -> Row:
    speed, peer = per_second(ours), 1 / seconds(lambda: theirs(1))
    job = "A genome of 100 kb with the DNA of its tips"
    return at_least(job, f"{speed:,.1f} /s", speed / peer, TARGET, f"ZOMBI2 ({peer:.2g} /s)")


def memory(replicates: int = 2) -> Iterator[Row]:
    """The peak memory of each command that makes and exports genomes of 4 Mb on 100 tips."""
    events = [f"--{name.replace('_', '-')}={value}" for name, value in (SIZES["4 Mb"] | EVENTS).items()]
    with tempfile.TemporaryDirectory() as name:
        (tree := Path(name, "tree.nwk")).write_text(both_trees(100)[0][0].newick())
        for level, *flags in (
            ("genomes", f"--tree={tree}", f"--replicates={replicates}", "--seed=1", *events),
            ("sequences", "--model=hky85", f"--divergence={_DIVERGENCE}", "--seed=1"),
            ("export",),
        ):
            time, size = command(sys.executable, "-m", "zombi_jax", level, Path(name, "run"), *flags)
            yield within(f"`{level}` for {replicates} genomes of 4 Mb, in {time:.0f} s", size, _MOST_GB, "GB")


def dna() -> list[Row]:
    return [on_cores(1, _beside_zombi2), *memory()]
