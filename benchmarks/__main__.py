"""Prints the table, a group of rows at a time. It needs Linux and the `bench` extra."""

import argparse
import platform
from importlib.metadata import version

from benchmarks import (
    coalescent,
    dna,
    files,
    genome_statistics,
    genomes,
    indels,
    inference,
    lanes,
    lineages,
    nucleotides,
    processes,
    pure,
    sequence_statistics,
    sequences,
    start,
    statistics,
    studies,
    sweep,
    sweep_pure,
    time_courses,
    traits,
    trees,
    truth,
)

GROUPS = {
    group.__name__: group
    for group in (
        trees.peers,
        trees.variants,
        trees.dated_variants,
        lineages.sampled_trees,
        traits.traits,
        genomes.genomes,
        genomes.agreement,
        nucleotides.nucleotides,
        truth.truth,
        coalescent.gene_trees,
        sequences.sequences,
        indels.indels,
        dna.dna,
        genome_statistics.genome_statistics,
        sequence_statistics.sequence_statistics,
        processes.processes,
        processes.checks,
        time_courses.time_courses,
        pure.pure_functions,
        lanes.lanes,
        statistics.statistics,
        files.files,
        inference.inference_jobs,
        studies.studies,
        start.start,
        sweep.models,
        sweep_pure.traceable,
        sweep.summaries,
        sweep.texts,
        sweep.interfaces,
        sweep.compilation,
    )
}
VERDICTS = {True: "met", False: "**missed**", None: ""}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS, help="the groups to run")
    names = parser.parse_args().only
    print(f"{platform.machine()}, Python {platform.python_version()}, jax {version('jax')}\n")
    print("| Job | zombi_jax | Compared | Target | |\n|---|--:|---|---|---|")
    for name in names:
        for row in GROUPS[name]():
            print("|", " | ".join([*row[:4], VERDICTS[row.met]]), "|", flush=True)


if __name__ == "__main__":
    main()
