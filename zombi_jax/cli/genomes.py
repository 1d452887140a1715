"""`zombi-jax genomes`."""

import inspect
import time
from typing import Annotated, Any, Literal

import typer

import zombi_jax
from zombi_jax.cli import options as flags
from zombi_jax.cli.earlier import connect, earlier_levels
from zombi_jax.cli.options import reporting, value_flag
from zombi_jax.errors import MAX_EVENTS

_FOLDER = "genomes"
_DEFAULT_RATES = {"duplication": 0.2, "transfer": 0.1, "loss": 0.25, "origination": 0.5}
_PerChromosome = Annotated[Any, value_flag("RATE", "Ordered: per chromosome.")]
_Extent = Annotated[Any, value_flag("MEAN", "Ordered: the mean genes in a segment.  [default: 1]")]


def _recipients(text: str) -> Any:
    from zombi_jax.genomes import Distance
    from zombi_jax.rates import parse

    return parse(text, Distance) if "(" in text else text


def _topology(text: str) -> Any:
    return flags.words(text) if {",", "["} & set(text) else text


def genomes(
    context: typer.Context,
    directory: flags.RunFolder,
    resolution: Annotated[
        Literal["family", "ordered"], typer.Option(help="Gene content, or chromosomes of signed genes.")
    ] = "family",
    duplication: Annotated[Any, value_flag("RATE", "Per gene copy.")] = None,
    transfer: Annotated[Any, value_flag("RATE", "Per gene copy of the donor.")] = None,
    loss: Annotated[Any, value_flag("RATE", "Per gene copy.")] = None,
    origination: Annotated[Any, value_flag("RATE", "New families, per lineage.")] = None,
    initial_families: Annotated[Any, value_flag("N", "The families at time 0.  [default: 100]")] = None,
    families: Annotated[
        Any,
        typer.Option(
            parser=reporting(flags.words), metavar="A,B", help="Names of further founding families."
        ),
    ] = None,
    root_copies: Annotated[
        Any, value_flag("LIST", 'The copies of each founding family: "[1, 3, 2]".')
    ] = None,
    family_speed: Annotated[Any, value_flag("FACTOR", "A ByFamily(...) that a family's rates share.")] = None,
    transfer_to: Annotated[
        Any,
        typer.Option(
            parser=reporting(_recipients),
            metavar="RULE",
            help="uniform, distance, Distance(DECAY) or DrivenBy(...).  [default: uniform]",
        ),
    ] = None,
    replacement: Annotated[Any, value_flag("CHANCE", "That an arriving gene replaces a resident.")] = None,
    self_transfer: Annotated[
        bool, typer.Option("--self-transfer", help="Let the donor be the recipient.")
    ] = False,
    max_family_size: Annotated[Any, value_flag("N", "The most copies of a family in a genome.")] = None,
    inversion: _PerChromosome = None,
    transposition: _PerChromosome = None,
    translocation: _PerChromosome = None,
    fission: _PerChromosome = None,
    fusion: _PerChromosome = None,
    chromosome_loss: _PerChromosome = None,
    chromosome_origination: Annotated[
        Any, value_flag("RATE", "Ordered: new, empty rings, per lineage.")
    ] = None,
    chromosomes: Annotated[Any, value_flag("N", "Ordered: how many at time 0.  [default: 1]")] = None,
    topology: Annotated[
        Any,
        typer.Option(
            parser=reporting(_topology),
            metavar="circular|linear",
            help="Ordered: one for all chromosomes, or one each between commas.  [default: circular]",
        ),
    ] = None,
    inversion_probability: Annotated[
        Any, value_flag("CHANCE", "Ordered: that a moved segment is inverted.")
    ] = None,
    duplication_extent: _Extent = None,
    transfer_extent: _Extent = None,
    loss_extent: _Extent = None,
    inversion_extent: _Extent = None,
    transposition_extent: _Extent = None,
    translocation_extent: _Extent = None,
    record: Annotated[
        str, typer.Option(metavar="history|counts", help="Every event, or only profiles and event counts.")
    ] = "history",
    tree: flags.TreeFile = None,
    ragged: flags.Ragged = None,
    on: flags.On = None,
    replicates: flags.ReplicatesOnTrees = None,
    seed: flags.Seed = None,
    on_limit: flags.OnLimit = "raise",
    max_events: Annotated[Any, flags.whole_flag("Limit on the steps of a replicate.")] = MAX_EVENTS,
    mode: flags.Driver = "auto",
    workers: flags.Workers = None,
    chunk_size: flags.ChunkSize = None,
    shard: flags.Shard = None,
    scheduler: flags.Scheduler = None,
    force: flags.Force = False,
    quiet: flags.Quiet = False,
) -> None:
    """Simulate genomes on the trees of DIR, or of --tree, into DIR/genomes, and print a summary.

    If no rate at all is given, duplication is 0.2, transfer 0.1, loss 0.25 and origination 0.5. Otherwise
    a rate that is not given is 0.
    """
    from zombi_jax.genomes.log import EVENTS

    began, simulate = time.perf_counter(), getattr(zombi_jax.genomes, f"simulate_genomes_{resolution}")
    own, every = (
        set(inspect.signature(x).parameters) for x in (simulate, zombi_jax.genomes.simulate_genomes_ordered)
    )
    if wrong := flags.given_among(context, every - own):
        raise ValueError(
            f"gene families have no order, so {wrong} can be used only with --resolution ordered"
        )
    trees, driver = earlier_levels(directory, _FOLDER, tree, ragged, on)
    keywords = {key: value for key, value in context.params.items() if key in own and value is not None}
    for value in keywords.values():
        connect(value, driver)
    if keywords.keys().isdisjoint(EVENTS):
        keywords |= _DEFAULT_RATES
    execution = flags.execution_of(context)
    result = simulate(trees, **keywords, out=directory / _FOLDER, overwrite=force, execution=execution)
    flags.report(context, result, directory, _FOLDER, began)
