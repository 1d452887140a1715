"""`zombi-jax traits`."""

import time
from typing import Annotated, Any, Literal

import typer

import zombi_jax
from zombi_jax.cli import options as flags
from zombi_jax.cli.earlier import connect, earlier_levels, trait_folder
from zombi_jax.cli.options import value_flag
from zombi_jax.errors import MAX_EVENTS

_OF_KIND = {
    "continuous": {"rate", "reverts_to", "pull", "regimes"},
    "discrete": {"states", "switch", "record", "liability", "threshold", "max_events"},
}


def traits(
    context: typer.Context,
    directory: flags.RunFolder,
    kind: Annotated[
        Literal["continuous", "discrete"] | None,
        typer.Option(help="[default: discrete if there are --states]"),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(
            "--name", metavar="NAME", help="Write to DIR/traits_NAME, which DrivenBy('NAME', ...) reads."
        ),
    ] = None,
    start: Annotated[
        str | None,
        typer.Option(metavar="VALUE", help="The value at time 0: a number, a state, stationary, or a dict."),
    ] = None,
    at_speciation: Annotated[
        Any, value_flag("X", "The variance of a daughter's jump, or its chance to change state.")
    ] = None,
    rate: Annotated[
        Any, value_flag("RATE", "Variance per unit of time; a dict for several traits.  [default: 1]")
    ] = None,
    reverts_to: Annotated[Any, value_flag("X", "The optimum; a dict by state with --regimes.")] = None,
    pull: Annotated[Any, value_flag("X", "The rate of return to the optimum.")] = None,
    regimes: Annotated[
        str | None, typer.Option(metavar="NAME", help="An earlier discrete trait, or a Clade({...}).")
    ] = None,
    correlation: Annotated[Any, value_flag("PAIRS", "Between several traits: \"{('a', 'b'): 0.6}\".")] = None,
    states: flags.States = None,
    switch: flags.Switch = None,
    record: Annotated[
        str, typer.Option(metavar="history|nodes", help="Every switch, or the states at nodes.")
    ] = "history",
    liability: Annotated[Any, value_flag("RATE", "The rate of a threshold trait's hidden value.")] = None,
    threshold: Annotated[Any, value_flag("CUTS", 'The cuts between its states: 0, "[0, 1.5]".')] = None,
    tree: flags.TreeFile = None,
    ragged: flags.Ragged = None,
    on: flags.On = None,
    replicates: flags.ReplicatesOnTrees = None,
    seed: flags.Seed = None,
    on_limit: flags.OnLimit = "raise",
    max_events: Annotated[
        Any, flags.whole_flag("Limit on the switches and branches of a history.")
    ] = MAX_EVENTS,
    mode: flags.Driver = "auto",
    workers: flags.Workers = None,
    chunk_size: flags.ChunkSize = None,
    shard: flags.Shard = None,
    scheduler: flags.Scheduler = None,
    force: flags.Force = False,
    quiet: flags.Quiet = False,
) -> None:
    """Simulate a trait on the trees of DIR, or of --tree, into DIR/traits, and print a summary.

    With --states it is discrete, and needs --switch, or --liability and --threshold. Otherwise it is
    Brownian motion or, with --reverts-to and --pull, an Ornstein-Uhlenbeck process.
    """
    from zombi_jax.rates import parse

    began, folder = time.perf_counter(), trait_folder(name)
    kind = kind or ("continuous" if states is None else "discrete")
    if wrong := flags.given_among(context, set().union(*_OF_KIND.values()) - _OF_KIND[kind]):
        hint = "; a discrete one needs --states" * (kind == "continuous")
        raise ValueError(f"a {kind} trait cannot use {wrong}{hint}")
    if kind == "discrete" and states is None:
        raise ValueError("a discrete trait needs --states, such as --states land,water")
    trees, driver = earlier_levels(directory, folder, tree, ragged, on)
    keywords = {key: context.params[key] for key in (*_OF_KIND[kind], "at_speciation", "correlation")}
    for value in keywords.values():
        connect(value, driver)
    if regimes is not None:
        keywords["regimes"] = parse(regimes) if "(" in regimes else driver(regimes)
    if start is not None:
        keywords["start"] = parse(start) if switch is None else flags.start_state(start)
    simulate = getattr(zombi_jax.traits, f"simulate_{kind}")
    result = simulate(
        trees,
        **{key: value for key, value in keywords.items() if value is not None},
        seed=seed,
        replicates=replicates,
        on_limit=on_limit,
        out=directory / folder,
        overwrite=force,
        execution=flags.execution_of(context),
    )
    flags.report(context, result, directory, folder, began)
