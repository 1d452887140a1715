"""`zombi-jax sequences`."""

import inspect
import re
import time
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

import zombi_jax
from zombi_jax.cli import options as flags
from zombi_jax.cli.earlier import connect, earlier_levels, has_driver
from zombi_jax.cli.options import reporting, value_flag

_FOLDER = "sequences"
_OF_MODEL = "kappa", "omega", "frequencies", "exchangeabilities"
_OF_SITES = "gamma_shape", "invariant", "rate_categories", "rates", "weights"
_LISTS = "--frequencies", "--exchangeabilities", "--rates", "--weights"
_NUMBER = re.compile(r"-?[0-9.][-+0-9.eE,]*")


class WithLists(TyperCommand):
    """A command in which the numbers of a list may be words of their own."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        joined: list[str] = []
        for word in args:
            if len(joined) > 1 and joined[-2] in _LISTS and _NUMBER.fullmatch(word):
                word = f"{joined.pop()} {word}"
            joined.append(word)
        return super().parse_args(ctx, joined)


def _numbers(text: str) -> Any:
    from zombi_jax.rates import parse

    is_bare = not text.lstrip().startswith(("[", "{"))
    return parse(f"[{', '.join(text.replace(',', ' ').split())}]" if is_bare else text)


def _with_models(text: str) -> Any:
    from zombi_jax.sequences.text import parse_models

    return parse_models(text)


def _list_flag(help: str) -> Any:
    return typer.Option(parser=reporting(_numbers), metavar="X,Y,...", help=help)


def _model(name: str, context: typer.Context) -> Any:
    from zombi_jax.sequences.text import named_model, parse_models

    given = {key: value for key, value in context.params.items() if value is not None}
    make = (lambda: parse_models(name)) if "(" in name else named_model(name)
    if wrong := flags.given_among(context, set(_OF_MODEL) - set(inspect.signature(make).parameters)):
        raise ValueError(f"the model {name:.60} does not take {wrong}")
    model = make(**{key: given[key] for key in _OF_MODEL if key in given})
    sites = {key: given[key] for key in _OF_SITES if key in given}
    return zombi_jax.sequences.SubstitutionModel.across_sites(model, **sites) if sites else model


def sequences(
    context: typer.Context,
    directory: flags.RunFolder,
    model: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="jc69, k80, hky85, gtr, poisson, jtt, dayhoff, wag, lg, gy94, or a call as in Python.",
        ),
    ] = "jc69",
    length: Annotated[Any, value_flag("N", "Sites; 0 for phylograms only.")] = 1000,
    kappa: Annotated[Any, value_flag("X", "The factor on transitions.  [default: 2]")] = None,
    omega: Annotated[Any, value_flag("X", "The factor on changes of amino acid.  [default: 1]")] = None,
    frequencies: Annotated[Any, _list_flag("Those of A, C, G, T, or of the model's alphabet.")] = None,
    exchangeabilities: Annotated[Any, _list_flag("Those of AC, AG, AT, CG, CT, GT.")] = None,
    gamma_shape: Annotated[Any, value_flag("X", "The shape of gamma rates across sites.")] = None,
    rate_categories: Annotated[Any, flags.whole_flag("The gamma classes.  [default: 4]")] = None,
    invariant: Annotated[Any, value_flag("CHANCE", "That a site never changes.")] = None,
    rates: Annotated[Any, _list_flag("In place of gamma, the relative rates of free classes.")] = None,
    weights: Annotated[Any, _list_flag("Their chances.  [default: equal]")] = None,
    partitions: Annotated[
        Any,
        typer.Option(
            parser=reporting(_with_models),
            metavar="LIST",
            help='In place of all the above: "[(hky85(2), 600), (jc69(), 300, 2.5)]".',
        ),
    ] = None,
    substitution: Annotated[Any, value_flag("RATE", "Per site and unit of time.")] = 1.0,
    divergence: Annotated[Any, value_flag("X", "Substitutions per site from origin to present.")] = None,
    ancestral: Annotated[
        bool, typer.Option("--ancestral", help="Keep the sequences of all nodes, and the rate classes.")
    ] = False,
    tree: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Use the trees or phylograms of a Newick or NEXUS file."),
    ] = None,
    ragged: flags.Ragged = None,
    on: Annotated[
        Literal["genomes", "species", "joint"] | None,
        typer.Option(help="What to run on.  [default: genomes if DIR has them]"),
    ] = None,
    replicates: flags.ReplicatesOnTrees = None,
    seed: flags.Seed = None,
    on_limit: flags.OnLimit = "raise",
    mode: flags.Driver = "auto",
    workers: flags.Workers = None,
    chunk_size: flags.ChunkSize = None,
    shard: flags.Shard = None,
    scheduler: flags.Scheduler = None,
    force: flags.Force = False,
    quiet: flags.Quiet = False,
) -> None:
    """Evolve sequences on the gene trees or the species trees of DIR, or on --tree, into DIR/sequences.

    The branch lengths of --tree are used as they stand, unless --ragged says otherwise.
    """
    began = time.perf_counter()
    if partitions is None:
        sites = {"model": _model(model, context), "length": length}
    elif wrong := flags.given_among(context, {"model", "length", *_OF_MODEL, *_OF_SITES}):
        raise ValueError(f"--partitions has its own models and lengths, so it does not go with {wrong}")
    else:
        sites = {"partitions": partitions}
    if (
        divergence is not None
        and flags.given_among(context, {"substitution"})
        and isinstance(substitution, int | float)
    ):
        raise ValueError("--divergence sets the rate, so --substitution may have modifiers but no number")
    # A driver lies on the tree as the earlier command read it.
    if tree is not None and ragged is None and not has_driver(substitution):
        ragged = "keep"
    source, driver = earlier_levels(directory, _FOLDER, tree, ragged, on, genomes_first=True)
    connect(substitution, driver)
    result = zombi_jax.sequences.simulate_sequences(
        source,
        **sites,
        substitution=substitution,
        divergence=divergence,
        ancestral=ancestral,
        seed=seed,
        replicates=replicates,
        on_limit=on_limit,
        out=directory / _FOLDER,
        overwrite=force,
        execution=flags.execution_of(context),
    )
    flags.report(context, result, directory, _FOLDER, began)
