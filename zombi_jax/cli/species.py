"""`zombi-jax species`, and the flags that `joint` shares with it."""

import time
from typing import Annotated, Any

import typer

import zombi_jax
from zombi_jax.cli import options as flags
from zombi_jax.cli.options import value_flag, whole_flag
from zombi_jax.errors import MAX_ATTEMPTS, MAX_EVENTS, MAX_LINEAGES

Death = Annotated[Any, value_flag("RATE", 'Extinction rate: 0.3, "Global(0.3)".')]
TotalTime = Annotated[Any, value_flag("TIME", "Stop at this time.")]
UntilExtant = Annotated[Any, value_flag("N", "Stop once this many lineages are alive.")]
MinExtant = Annotated[Any, value_flag("N", "Start again until this many sampled tips are left.")]
Pulses = Annotated[
    list[str] | None,
    typer.Option(metavar="PAIRS", help='Times and fractions lost: "[(3, 0.75), (6, 0.5)]". Repeatable.'),
]
Sampling = Annotated[Any, value_flag("P", "Chance that a living lineage is sampled.")]
Fossils = Annotated[Any, value_flag("X", "Fossil finds per lineage and unit of time.")]
Replicates = Annotated[Any, flags.ids_flag("A count, or ids up to but without STOP.  [default: 1]")]
MaxLineages = Annotated[Any, whole_flag("Limit on the living lineages of a tree.")]
MaxEvents = Annotated[Any, whole_flag("Limit on the events of a tree, over all attempts.")]
MaxAttempts = Annotated[Any, whole_flag("Limit on the attempts at a tree.")]

_KEYWORDS = (
    *(
        "birth",
        "death",
        "total_time",
        "until_extant",
        "n_extant",
        "min_extant",
        "start",
        "sampling",
        "fossils",
    ),
    *("replicates", "seed", "on_limit", "max_lineages", "max_events", "max_attempts"),
)
_READING = {"directory", "tree", "ragged", "force", "quiet"}


def keywords_of(context: typer.Context) -> dict[str, Any]:
    """The keywords of a call that grows trees, but for `out`, from the values of the flags."""
    from zombi_jax.inputs import as_pairs
    from zombi_jax.rates import parse

    given = context.params
    pulses = [
        as_pairs("--mass-extinctions", parse(text), "time, fraction lost")
        for text in given["mass_extinctions"] or ()
    ]
    return {name: given[name] for name in _KEYWORDS} | {
        "mass_extinctions": [pulse for each in pulses for pulse in each],
        "overwrite": given["force"],
        "execution": flags.execution_of(context),
    }


def species(
    context: typer.Context,
    directory: flags.RunFolder,
    birth: Annotated[Any, value_flag("RATE", 'Speciation rate: 1.0, "1.0 * OnTime({0: 1, 5: 0.3})".')] = 1.0,
    death: Death = 0.0,
    total_time: TotalTime = None,
    until_extant: UntilExtant = None,
    n_extant: Annotated[Any, value_flag("N", "Exactly this many sampled tips; constant rates only.")] = None,
    min_extant: MinExtant = None,
    start: Annotated[str, typer.Option(metavar="stem|crown", help="One lineage at time 0, or two.")] = "stem",
    mass_extinctions: Pulses = None,
    sampling: Sampling = 1.0,
    fossils: Fossils = 0.0,
    replicates: Replicates = None,
    seed: flags.Seed = None,
    on_limit: flags.OnLimit = "raise",
    max_lineages: MaxLineages = MAX_LINEAGES,
    max_events: MaxEvents = MAX_EVENTS,
    max_attempts: MaxAttempts = MAX_ATTEMPTS,
    mode: flags.Driver = "auto",
    workers: flags.Workers = None,
    chunk_size: flags.ChunkSize = None,
    shard: flags.Shard = None,
    scheduler: flags.Scheduler = None,
    tree: flags.TreeFile = None,
    ragged: flags.Ragged = None,
    force: flags.Force = False,
    quiet: flags.Quiet = False,
) -> None:
    """Simulate species trees into DIR/species, and print a summary.

    Give --total-time, --until-extant, both, or --n-extant. Any number of the model may be a list with one
    value per replicate, such as "[0.1, 0.2, 0.3]". With --tree, store the trees of a file instead.
    """
    began = time.perf_counter()
    if tree is not None and (given := flags.given_among(context, set(context.params) - _READING)):
        raise ValueError(f"--tree reads trees and simulates none, so it cannot go with {given}")
    if (trees := flags.trees_from_flags(tree, ragged)) is not None:
        trees.write(directory / "species", overwrite=force)
    else:
        trees = zombi_jax.species.simulate_species_tree(**keywords_of(context), out=directory / "species")
    flags.report(context, trees, directory, "species", began)
