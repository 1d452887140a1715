"""`zombi-jax traits`."""

import re
import time
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import zombi_jax
from zombi_jax.cli import options as flags
from zombi_jax.cli.options import value_flag
from zombi_jax.errors import MAX_EVENTS

_OF_KIND = {
    "continuous": {"rate", "reverts_to", "pull", "regimes"},
    "discrete": {"states", "switch", "record", "liability", "threshold", "max_events"},
}


def _folder_of(name: str | None) -> str:
    if name is not None and not re.fullmatch(r"\w[\w.-]*", name):
        raise ValueError(f"the name of a trait may have letters, digits, '_', '.' and '-', unlike {name!r}")
    return "traits" if name in (None, "trait") else f"traits_{name}"


def _earlier(directory: Path, folders: list[str], noun: str, advice: str) -> Any:
    """The one stored run among some folders."""
    from zombi_jax.levels import holds_run

    found = [folder for folder in folders if holds_run(directory / folder)]
    if not found:
        raise FileNotFoundError(f"there is no {noun} in {directory / folders[0]}; {advice}")
    if len(found) > 1:
        raise ValueError(f"{directory} has both {found[0]} and {found[1]}; choose one with --on")
    return zombi_jax.load(directory / found[0])


def _driver(directory: Path, own_folder: str, joint: Any, name: str) -> Any:
    """The trait that a name in a flag stands for."""
    if name == "trait" and joint is not None:
        return joint.trait
    if _folder_of(name) == own_folder:
        raise ValueError(f"the trait would replace its own driver {name!r}; give it another --name")
    return _earlier(directory, [_folder_of(name)], f"trait {name!r}", "simulate it first, with that --name")


def _connect(value: Any, driver: Any) -> None:
    """Put the stored traits in place of their names, in every `DrivenBy` of a flag's value."""
    from zombi_jax.rates.drivers import DrivenBy, states_of
    from zombi_jax.rates.rate import Rate, ScaledMatrix

    inner: Any = ()
    if isinstance(value, DrivenBy) and isinstance(value.source, str):
        value.source = driver(value.source)
        states_of(value.source, "DrivenBy")
    elif isinstance(value, ScaledMatrix):
        inner = value.matrix, value.rate
    elif isinstance(value, Rate | Mapping):
        inner = value.modifiers if isinstance(value, Rate) else value.values()
    for each in inner:
        _connect(each, driver)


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
    on: Annotated[
        Literal["species", "joint"] | None, typer.Option(help="Whose trees to use, if DIR has both.")
    ] = None,
    replicates: Annotated[
        Any, flags.ids_flag("A count, or ids up to but without STOP.  [default: one per tree]")
    ] = None,
    seed: flags.Seed = None,
    on_limit: flags.OnLimit = "raise",
    max_events: Annotated[
        Any, flags.whole_flag("Limit on the switches and branches of a history.")
    ] = MAX_EVENTS,
    mode: flags.Driver = "auto",
    workers: flags.Workers = None,
    chunk_size: flags.ChunkSize = None,
    force: flags.Force = False,
    quiet: flags.Quiet = False,
) -> None:
    """Simulate a trait on the trees of DIR, or of --tree, into DIR/traits, and print a summary.

    With --states it is discrete, and needs --switch, or --liability and --threshold. Otherwise it is
    Brownian motion or, with --reverts-to and --pull, an Ornstein-Uhlenbeck process.
    """
    from zombi_jax.rates import parse

    began, folder = time.perf_counter(), _folder_of(name)
    kind = kind or ("continuous" if states is None else "discrete")
    if wrong := flags.given_among(context, set().union(*_OF_KIND.values()) - _OF_KIND[kind]):
        hint = "; a discrete one needs --states" * (kind == "continuous")
        raise ValueError(f"a {kind} trait cannot use {wrong}{hint}")
    if kind == "discrete" and states is None:
        raise ValueError("a discrete trait needs --states, such as --states land,water")
    if tree is not None and on is not None:
        raise ValueError("--tree and --on both choose the trees; give one of them")
    trees, joint = flags.trees_from_flags(tree, ragged), None
    if trees is None:
        trees = _earlier(
            directory,
            [on] if on else ["species", "joint"],
            "run of trees",
            "run `zombi-jax species` first, or give --tree FILE",
        )
        if trees.level == "joint":
            trees, joint = trees.trees, trees

    driver = cache(partial(_driver, directory, folder, joint))
    keywords = {key: context.params[key] for key in (*_OF_KIND[kind], "at_speciation", "correlation")}
    for value in keywords.values():
        _connect(value, driver)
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
        execution=flags.execution_of(mode, workers, chunk_size, quiet),
    )
    flags.report(result, directory, folder, began, quiet)
