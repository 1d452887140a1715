"""`zombi-jax joint`."""

import time
from typing import Annotated, Any

import typer

import zombi_jax
from zombi_jax.cli import options as flags
from zombi_jax.cli import species as of_trees
from zombi_jax.errors import MAX_ATTEMPTS, MAX_EVENTS, MAX_LINEAGES


def joint(
    context: typer.Context,
    directory: flags.RunFolder,
    states: flags.States,
    switch: flags.Switch,
    birth: Annotated[
        Any, flags.value_flag("RATE", "Speciation rate: \"1.0 * DrivenBy('trait', {'small': 2})\".")
    ] = 1.0,
    death: of_trees.Death = 0.0,
    trait_start: Annotated[
        str | None,
        typer.Option(metavar="STATE", help="A state, stationary, or a dict of chances.  [default: uniform]"),
    ] = None,
    at_speciation: Annotated[Any, flags.value_flag("P", "Chance that a daughter changes state.")] = None,
    total_time: of_trees.TotalTime = None,
    until_extant: of_trees.UntilExtant = None,
    n_extant: Annotated[str | None, typer.Option(hidden=True)] = None,
    min_extant: of_trees.MinExtant = None,
    start: Annotated[
        str,
        typer.Option(
            metavar="stem|crown",
            help="One lineage at time 0, or two. Anything else is taken as --trait-start.",
        ),
    ] = "stem",
    mass_extinctions: of_trees.Pulses = None,
    sampling: of_trees.Sampling = 1.0,
    fossils: of_trees.Fossils = 0.0,
    replicates: of_trees.Replicates = None,
    seed: flags.Seed = None,
    on_limit: flags.OnLimit = "raise",
    max_lineages: of_trees.MaxLineages = MAX_LINEAGES,
    max_events: of_trees.MaxEvents = MAX_EVENTS,
    max_attempts: of_trees.MaxAttempts = MAX_ATTEMPTS,
    mode: flags.Driver = "auto",
    workers: flags.Workers = None,
    chunk_size: flags.ChunkSize = None,
    shard: flags.Shard = None,
    scheduler: flags.Scheduler = None,
    force: flags.Force = False,
    quiet: flags.Quiet = False,
) -> None:
    """Grow trees with a discrete trait that drives birth and death, into DIR/joint, and print a summary.

    Give --total-time, --until-extant, or both.
    """
    from zombi_jax.traits.states import checked_states

    began, keywords = time.perf_counter(), of_trees.keywords_of(context)
    if trait_start is None and start not in ("stem", "crown"):
        trait_start, keywords["start"] = start, "stem"
    elif trait_start is None and start in checked_states(states) and flags.given_among(context, {"start"}):
        raise ValueError(f"--start {start} could mean the tree or the state; give --trait-start too")
    first = None if trait_start is None else flags.start_state(trait_start)
    trait = zombi_jax.traits.discrete(states=states, switch=switch, start=first, at_speciation=at_speciation)
    runs = zombi_jax.joint.simulate_joint(trait=trait, **keywords, out=directory / "joint")
    flags.report(context, runs, directory, "joint", began)
