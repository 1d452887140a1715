"""`zombi-jax species`."""

import sys
import time
from typing import Annotated, Any

import typer

from zombi_jax.cli.options import (
    Ragged,
    RunFolder,
    TreeFile,
    ids_flag,
    trees_from_flags,
    value_flag,
    whole_flag,
)
from zombi_jax.errors import MAX_ATTEMPTS, MAX_EVENTS, MAX_LINEAGES
from zombi_jax.execution import Execution, Mode

_READING = {"directory", "tree", "ragged", "force", "quiet"}


def _refuse_model_flags(context: typer.Context) -> None:
    sources = {name: context.get_parameter_source(name) for name in context.params if name not in _READING}
    given = [name for name, source in sources.items() if source and source.name == "COMMANDLINE"]
    if given:
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in given)
        raise ValueError(f"--tree reads trees and simulates none, so it cannot go with {flags}")


def species(
    context: typer.Context,
    directory: RunFolder,
    birth: Annotated[Any, value_flag("RATE", 'Speciation rate: 1.0, "1.0 * OnTime({0: 1, 5: 0.3})".')] = 1.0,
    death: Annotated[Any, value_flag("RATE", 'Extinction rate: 0.3, "Global(0.3)".')] = 0.0,
    total_time: Annotated[Any, value_flag("TIME", "Stop at this time.")] = None,
    until_extant: Annotated[Any, value_flag("N", "Stop once this many lineages are alive.")] = None,
    n_extant: Annotated[Any, value_flag("N", "Exactly this many sampled tips; constant rates only.")] = None,
    min_extant: Annotated[Any, value_flag("N", "Start again until this many sampled tips are left.")] = None,
    start: Annotated[str, typer.Option(metavar="stem|crown", help="One lineage at time 0, or two.")] = "stem",
    mass_extinctions: Annotated[
        list[str] | None,
        typer.Option(metavar="PAIRS", help='Times and fractions lost: "[(3, 0.75), (6, 0.5)]". Repeatable.'),
    ] = None,
    sampling: Annotated[Any, value_flag("P", "Chance that a living lineage is sampled.")] = 1.0,
    fossils: Annotated[Any, value_flag("X", "Fossil finds per lineage and unit of time.")] = 0.0,
    replicates: Annotated[Any, ids_flag("A count, or ids up to but without STOP.  [default: 1]")] = None,
    seed: Annotated[Any, whole_flag("From 0 to 2**64 - 1.  [default: drawn, and printed]")] = None,
    on_limit: Annotated[
        str, typer.Option(metavar="raise|flag", help="Fail at a limit, or keep a flagged row.")
    ] = "raise",
    max_lineages: Annotated[Any, whole_flag("Limit on the living lineages of a tree.")] = MAX_LINEAGES,
    max_events: Annotated[Any, whole_flag("Limit on the events of a tree, over all attempts.")] = MAX_EVENTS,
    max_attempts: Annotated[Any, whole_flag("Limit on the attempts at a tree.")] = MAX_ATTEMPTS,
    mode: Annotated[Mode, typer.Option(help="The driver.")] = "auto",
    workers: Annotated[Any, whole_flag("Chunks run at a time.  [default: to fill the cores]")] = None,
    chunk_size: Annotated[Any, whole_flag("The most replicates in a chunk.")] = None,
    tree: TreeFile = None,
    ragged: Ragged = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a run that is in DIR/species.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print no progress and no summary.")] = False,
) -> None:
    """Simulate species trees into DIR/species, and print a summary.

    Give --total-time, --until-extant, both, or --n-extant. Any number of the model may be a list with one
    value per replicate, such as "[0.1, 0.2, 0.3]". With --tree, store the trees of a file instead.
    """
    from zombi_jax.inputs import as_pairs
    from zombi_jax.rates import parse
    from zombi_jax.species import simulate_species_tree

    began = time.perf_counter()
    if tree is not None:
        _refuse_model_flags(context)
    if (trees := trees_from_flags(tree, ragged)) is not None:
        trees.write(directory / "species", overwrite=force)
    else:
        pulses = [
            as_pairs("--mass-extinctions", parse(text), "time, fraction lost")
            for text in mass_extinctions or ()
        ]
        trees = simulate_species_tree(
            birth,
            death,
            total_time=total_time,
            n_extant=n_extant,
            until_extant=until_extant,
            min_extant=min_extant,
            start=start,
            mass_extinctions=[pulse for each in pulses for pulse in each],
            sampling=sampling,
            fossils=fossils,
            seed=seed,
            replicates=replicates,
            on_limit=on_limit,
            max_lineages=max_lineages,
            max_events=max_events,
            max_attempts=max_attempts,
            out=directory / "species",
            overwrite=force,
            execution=Execution(mode, chunk_size, workers=workers, progress=False if quiet else None),
        )
    if (exported := directory / "export" / "species").exists():
        print(f"Note: {exported} is of an earlier run; replace it with `export --force`", file=sys.stderr)
    if not quiet:
        print(f"{trees!r}\nWrote {directory / 'species'} in {time.perf_counter() - began:.1f} s")
