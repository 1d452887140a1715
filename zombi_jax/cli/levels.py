"""The commands of the levels: their help, and what each adds to the flags that its models give it."""

import inspect
import re
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, ClassVar

import typer
from typer.core import TyperCommand

import zombi_jax
from zombi_jax.cli.earlier import Entries, TreeFlags, Typed, has_driver
from zombi_jax.cli.options import read_whole
from zombi_jax.cli.simulate import (
    Flag,
    LevelCommand,
    errors_of_flag,
    expression,
    flag_of,
    flags_of,
    text_flag,
)
from zombi_jax.models import Model, PooledProcess, StateDependent
from zombi_jax.models.fields import GENE_TREE_LEVELS, TIME_COURSE, TREE_LEVELS, model_for
from zombi_jax.models.kinds import EventRate
from zombi_jax.models.traits import trait_folder


class SpeciesCommand(LevelCommand):
    """Simulate species trees into DIR/species, and print a summary.

    Give --total-time, --until-extant or both, or else --n-extant with or without --total-time. Any number of
    the model may be a list with one value per replicate, such as "[0.1, 0.2, 0.3]". With --tree, store the
    trees of a file instead.
    """

    level, runs_on, defaults = "species", (), {"birth": "1.0"}

    def result(self, context: typer.Context, out: Path, typed: Typed) -> object:
        file = TreeFlags.of(typed)
        if file.path is None:
            file.refuse_alone()
            return super().result(context, out, typed)
        from zombi_jax.directory.staleness import trees_writer
        from zombi_jax.io.parquet import encoded

        sources = {name: context.get_parameter_source(name) for name in context.params}
        given = [name for name, source in sources.items() if source and source.name == "COMMANDLINE"]
        if wrong := [
            name for name in given if name not in ("directory", "tree", "force", "quiet", *file.typed)
        ]:
            raise ValueError(f"--tree reads trees and simulates none, so it cannot go with {flags_of(wrong)}")
        trees, source = file.read({})
        notes = self.notes(context, out, typed | {"tree": str(file.path.resolve())})
        notes |= {"tree_file": source._asdict()} if source else {}
        with trees_writer(trees, out, context.params["force"], notes) as writer:
            if writer.gaps:
                writer.put(0, encoded(trees.joined()))
            writer.finish()
        return trees


class TraitsCommand(LevelCommand):
    """Simulate a trait on the trees of DIR, or of --tree, into DIR/traits, and print a summary.

    With --states it is discrete, and needs --switch, or --liability and --threshold. Otherwise it is
    Brownian motion or, with --reverts-to and --pull, an Ornstein-Uhlenbeck process. With --name NAME it goes
    to DIR/traits_NAME, and later commands read it as DrivenBy('NAME', ...). With --traits, several discrete
    traits drive each other, and each goes to such a folder.
    """

    level = "traits"
    nouns: ClassVar = {
        "continuous": "a continuous trait",
        "discrete": "a discrete trait",
        "dependent": "a set of --traits",
    }

    def folder(self, typed: Typed) -> str:
        return trait_folder(typed.get("name"))

    def store(self, context: typer.Context, directory: Path, typed: Typed) -> dict[str, Any]:
        if "traits" not in typed:
            return super().store(context, directory, typed)
        import_module("zombi_jax.joint")  # which registers their simulator
        model = self.model_class(typed)
        with errors_of_flag("traits"):
            names = model.parameters()["traits"].kind.checked("traits", self.entries(model, typed)["traits"])
        # Each is stored by a run of its own, and one seed gives them all the same draws.
        results: dict[str, Any] = {}
        for name in [typed["name"]] if "name" in typed else names:
            results |= super().store(context, directory, typed | {"name": name})
            context.params["seed"] = results[trait_folder(name)].seed
        return results

    def notes(self, context: typer.Context, out: Path, typed: Typed) -> dict[str, object]:
        # The command that remakes one of some traits that drive each other remakes them all.
        kept = {key: text for key, text in typed.items() if key != "name" or "traits" not in typed}
        return super().notes(context, out, kept)


class JointCommand(LevelCommand):
    """Grow trees with a trait or genes that drive birth and death, into DIR/joint, and print a summary.

    A discrete trait has --states and --switch, and a continuous one --rate. Genes have the flags of gene
    families, and may go with a discrete trait. Give --total-time, --until-extant, or both. A --start other
    than stem or crown is taken as --trait-start.
    """

    level, runs_on, defaults = "joint", (), {"birth": "1.0"}
    nouns: ClassVar = {
        "discrete": "a joint run with a discrete trait",
        "continuous": "a joint run with a continuous trait",
        "genome": "a joint run with genes",
    }

    def model_class(self, typed: Typed) -> type[Model]:
        if model_for(self.level, typed.get("kind"), typed) is StateDependent and not (
            typed.keys() & {"kind", "states", "switch"}
        ):
            raise ValueError(
                "a joint run needs --states and --switch for a discrete trait, or --rate for a continuous one"
            )
        return super().model_class(typed)

    def entries(self, model: type[Model], typed: Typed) -> Entries:
        start = None if "trait_start" in typed else typed.get("start")
        if start not in (None, "stem", "crown"):
            return super().entries(model, {**typed, "start": "stem", "trait_start": start})
        entries = super().entries(model, typed)
        if isinstance(entries.get("states"), list) and start in entries["states"]:
            raise ValueError(f"--start {start} could mean the tree or the state; give --trait-start too")
        return entries


class LineagesCommand(LevelCommand):
    """Simulate trees that are sampled through time into DIR/lineages, and print a summary.

    Give a ready --model, or --reactions with --start and --types. The models are birth_death, fbd, bdsky, bd,
    bdei, bdss, bdmm, classe, geosse, hisse, sir and seir. Stop with --total-time, --until-samples or
    --until-extant.
    """

    level, runs_on = "lineages", ()


class GenomesCommand(LevelCommand):
    """Simulate genomes on the trees of DIR, or of --tree, into DIR/genomes, and print a summary.

    If no rate at all is given, duplication is 0.2, transfer 0.1, loss 0.25 and origination 0.5. Otherwise
    a rate that is not given is 0. A rate may read its own lineage, as DrivenBy('genomes:NAME', ...). With
    --states and --switch, a trait evolves together with the genomes.

    With --gff, --fasta, --root-length, --genes, --gene-length, --insertion or --deletion, genomes are in base
    pairs.
    """

    level = "genomes"
    nouns: ClassVar = {
        "family": "gene families have no order, so they",
        "ordered": "ordered genomes",
        "nucleotide": "nucleotide genomes",
    }
    defaults: ClassVar = {"root_length": "10000", "genes": "10", "gene_length": "500"}

    def entries(self, model: type[Model], typed: Typed) -> Entries:
        entries = super().entries(model, typed)
        if typed.keys() & {"gff", "fasta"} or re.search("circular|linear", typed.get("chromosomes", "")):
            entries = {name: x for name, x in entries.items() if name in typed}
        if any(isinstance(model.entries()[name].kind, EventRate) for name in entries):
            return entries
        return entries | {"duplication": 0.2, "transfer": 0.1, "loss": 0.25, "origination": 0.5}


class CoalescentCommand(LevelCommand):
    """Draw gene trees with lineage sorting into DIR/coalescent, and print a summary.

    They are drawn within the gene trees of DIR's genomes if it has any, or else within its trees or those of
    --tree. Sequences in DIR then run on them.
    """

    level, runs_on = "coalescent", ("genomes", *TREE_LEVELS)
    nouns: ClassVar = {"multispecies": "the coalescent"}


_LIST = "X,Y,..."
# The flags that are arguments of the substitution model, and those that are arguments of its `across_sites`.
# Each has its placeholder and its help.
_OF_MODEL = {
    "kappa": ("X", "The ratio of the rates of transitions and transversions.  [default: 2]"),
    "omega": ("X", "The factor on codon changes that alter the amino acid (dN/dS).  [default: 1]"),
    "code": ("N", "NCBI's number of the genetic code of a codon model.  [default: 1]"),
    "frequencies": (_LIST, "The equilibrium frequencies of A, C, G, T, or of the model's alphabet."),
    "exchangeabilities": (_LIST, "The relative rates of AC, AG, AT, CG, CT, GT."),
}
_OF_SITES = {
    "gamma_shape": ("X", "The shape of gamma rates across sites."),
    "rate_categories": ("N", "The number of gamma rate classes.  [default: 4]"),
    "invariant": ("P", "The chance that a site never changes."),
    "rates": (_LIST, "In place of gamma, the relative rates of free classes."),
    "weights": (_LIST, "The probabilities of those classes.  [default: equal]"),
}
_ARGUMENTS = _OF_MODEL | _OF_SITES
_NUMBER = re.compile(r"-?[0-9.][-+0-9.eE,]*")


class _ListParser(TyperCommand):
    """Lets the numbers of a list be separate words, as in `--frequencies 0.1 0.2 0.3 0.4`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        lists, joined = [flag_of(name) for name, x in _ARGUMENTS.items() if x[0] == _LIST], list[str]()
        for word in args:
            if len(joined) > 1 and joined[-2] in lists and _NUMBER.fullmatch(word):
                word = f"{joined.pop()} {word}"
            joined.append(word)
        return super().parse_args(ctx, joined)


def _argument(name: str, text: str) -> Any:
    """Read the text of a flag that is an argument of a substitution model."""
    placeholder = _ARGUMENTS[name][0]
    if placeholder == _LIST and not text.lstrip().startswith(("[", "{")):
        text = f"[{', '.join(text.replace(',', ' ').split())}]"
    with errors_of_flag(name):
        return read_whole(text) if placeholder == "N" else expression(text)


def _substitution_model(name: str, typed: Typed) -> object:
    """Build the substitution model from `--model`, a name or a call, and the flags of its arguments."""
    from zombi_jax.sequences.calls import is_call, named_model, parse_models

    make = (lambda: parse_models(name)) if is_call(name) else named_model(name)
    if wrong := [key for key in typed if key in _OF_MODEL and key not in inspect.signature(make).parameters]:
        raise ValueError(f"the model {name:.60} does not take {flags_of(wrong)}")
    own, sites = (
        {key: _argument(key, typed[key]) for key in keys if key in typed} for keys in (_OF_MODEL, _OF_SITES)
    )
    model = make(**own)
    if not isinstance(model, zombi_jax.sequences.SubstitutionModel):
        raise ValueError(
            f"a model must be one substitution model such as hky85(2), not {name:.60}; "
            "a list of models and lengths goes into --partitions"
        )
    return model.across_sites(**sites) if sites else model


class SequencesCommand(LevelCommand):
    """Evolve sequences on the gene trees or the species trees of DIR, or on --tree, into DIR/sequences.

    The models are jc69, k80, hky85, gtr, poisson, jtt, dayhoff, wag, lg and gy94. --model also takes a call
    such as "m2a(2, 0.6, 0.3, 0.1, 3)", or IQ-TREE's notation, such as "HKY{2}+G4{0.5}". The branch lengths of
    --tree are used as they stand, unless --ragged says otherwise. On nucleotide genomes, --model is that
    of the genes, and the result is the DNA of whole genomes.
    """

    level, runs_on, parser = "sequences", (*GENE_TREE_LEVELS, *TREE_LEVELS), _ListParser
    defaults: ClassVar = {"model": "jc69", "length": "1000"}

    def own_flags(self) -> dict[str, Flag]:
        own = super().own_flags()
        return {"model": own["model"]} | {name: text_flag(name, *x) for name, x in _ARGUMENTS.items()} | own

    def entries(self, model: type[Model], typed: Typed) -> Entries:
        entries = super().entries(model, typed)
        if "divergence" in entries and isinstance(entries.get("substitution"), int | float):
            raise ValueError("--divergence sets the rate, so --substitution may have modifiers but no number")
        if entries.keys() & {"profiles", "root", "gaps"} and "length" not in typed:
            del entries["length"]
        if "intergene_model" in entries:
            with errors_of_flag("intergene_model"):
                entries["intergene_model"] = _substitution_model(entries["intergene_model"], {})
        if "partitions" not in entries:
            return entries | {"model": _substitution_model(entries["model"], typed)}
        if wrong := [name for name in typed if name in (*self.defaults, *_ARGUMENTS)]:
            raise ValueError(
                f"--partitions has its own models and lengths, so it does not go with {flags_of(wrong)}"
            )
        return {name: value for name, value in entries.items() if name not in self.defaults}

    def entries_on(self, source: Any, entries: Entries, typed: Typed) -> Entries:
        has_length = source.layout.get("nucleotide") and "length" not in typed
        return {name: x for name, x in entries.items() if not (has_length and name == "length")}

    def tree_defaults(self, entries: Entries) -> dict[str, str]:
        # Sequences take a tree as a phylogram, with its tips where they are. But a driving trait ran on the
        # dated tree, so with a driver the file must be read in that same way.
        return {} if has_driver(entries.get("substitution")) else {"ragged": "keep"}


class GillespieCommand(LevelCommand):
    """Simulate a reaction network or a Markov chain into DIR/gillespie, and print a summary.

    Give a network as --reactions with --start, or as --sbml, or a chain as --generator. --times or --every
    record its state through time, which `plot` draws and `export` writes.
    """

    level, runs_on = "gillespie", ()
    nouns: ClassVar = {"process": "a network or a chain"}

    def own_flags(self) -> dict[str, Flag]:
        help = "Keep only the means and quantiles through time, in DIR/time_course, and not the replicates."
        flag = Flag(Annotated[bool, typer.Option(flag_of(TIME_COURSE), help=help)], False)
        return super().own_flags() | {TIME_COURSE: flag}

    def folder(self, typed: Typed) -> str:
        return TIME_COURSE if TIME_COURSE in typed else self.level

    def model_class(self, typed: Typed) -> type[Model]:
        model = super().model_class(typed)
        if TIME_COURSE not in typed:
            return model
        if wrong := [name for name in typed if name not in (*PooledProcess.entries(), TIME_COURSE)]:
            raise ValueError(f"--time-course keeps no replicates, so it cannot go with {flags_of(wrong)}")
        if not typed.keys() & {"times", "every"}:
            raise ValueError("--time-course needs --times or --every")
        return PooledProcess

    def entries(self, model: type[Model], typed: Typed) -> Entries:
        from zombi_jax.study.process_entries import ProcessEntries

        def at(*keys: str) -> AbstractContextManager[None]:
            return errors_of_flag(keys[0]) if keys else nullcontext()

        return ProcessEntries(super().entries(model, typed), {}, {}, at, flag_of).keywords()


COMMANDS = (
    SpeciesCommand,
    TraitsCommand,
    JointCommand,
    LineagesCommand,
    GenomesCommand,
    CoalescentCommand,
    SequencesCommand,
    GillespieCommand,
)
