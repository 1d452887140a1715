"""A stored run is continued only by the very model that made it."""

import json
import subprocess
import sys
import threading
from argparse import Namespace
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from tqdm import tqdm

import zombi_jax
import zombi_jax.coalescent
from zombi_jax import (
    Execution,
    gillespie,
    lineages,
    map_replicates,
    models,
    sequences,
    species,
    study,
    traits,
)
from zombi_jax.genomes import Distance, family, genome
from zombi_jax.models import Options, parameter
from zombi_jax.models.kinds import Limit, Switch
from zombi_jax.rates.modifiers import ByFamily, Clade, DrivenBy, OnTime
from zombi_jax.run import simulate
from zombi_jax.run.fingerprint import Fingerprinter
from zombi_jax.run.simulator import simulator_for

ROWS = 300  # more than the replicates that are run again before a run goes on
TREE = species.parse_trees("((a:1,b:1):1,c:2);")


def rows(value, last):
    """The same value in each row, and then with another in the last."""
    same = np.array([value] * ROWS)
    return same, np.concatenate([same[:-1], [last]])


def each(make, pair):
    return tuple(map(make, pair))


RATE, CHANCE, COUNT = rows(0.1, 0.2), rows(0.5, 0.6), rows(3, 4)
YES, TWO_TRAITS = (False, True), {"start": {"a": 0, "b": 0}}
PULLED = {"pull": 1.0, "reverts_to": 0.0}
THRESHOLD = {"switch": None, "liability": 1.0, "threshold": 0.0}
CHAIN = np.array([[-1.0, 1], [1, -1]])
SAMPLED = {"S + A -> 2 A": 1.0, "A -> B": 1.0, "B -> sample": 1.0}
READY = dict.fromkeys(["reactions", "start", "types"])
FASTA = {
    "roots.fasta": ">x\nACGT\n>y\nACGA\n",
    "whole.fasta": ">a\nACGT\n>b\nACGT\n>c\nACGT\n",
    "gapped.fasta": ">a\nACGT\n>b\nACGT\n>c\nACG-\n",
    "forward.gff": "x\t.\tgene\t1\t3\t.\t+\t.\tID=a\n",
    "reverse.gff": "x\t.\tgene\t1\t3\t.\t-\t.\tID=a\n",
}
GROWING = {
    "birth": each(lambda x: OnTime({0: 1, 1: x}), RATE),
    "death": RATE,
    "total_time": CHANCE,
    "until_extant": COUNT,
    "min_extant": rows(0, 1),
    "sampling": CHANCE,
    "fossils": RATE,
    "mass_extinctions": each(lambda x: [(0.1, x)], CHANCE),
    "times_from": ("origin", "present"),
    "start": ("stem", "crown"),
    "trace": YES,
    "scores": YES,
}
FAMILIES = dict.fromkeys(["duplication", "transfer", "loss", "origination"], RATE) | {
    "family_speed": each(ByFamily, RATE),
    "transfer_to": each(Distance, RATE),
    "self_transfer": YES,
    "initial_families": COUNT,
    "families": (["x"], ["y"]),
    "root_copies": (*rows([1, 2], [2, 1]), {"initial_families": 2}),
    "replacement": CHANCE,
    "max_family_size": COUNT,
    "wgd": each(lambda x: [("c", x, 0.5)], RATE),
    "retention": (*CHANCE, {"wgd": 0.1}),
    "burn_in": (*RATE, {"loss": 1.0}),
    "joint": YES,
    "trait": each(lambda x: traits.discrete(states=2, switch=x), RATE),
    "record": ("history", "counts"),
    "trace": YES,
    "scores": YES,
}
MOVES = ["inversion", "transposition", "translocation"]
# For each model, keywords that work; and for each of its fields, two values and perhaps keywords they need.
CASES = {
    models.BirthDeath: (
        {"birth": 1.0, "total_time": 0.5},
        GROWING
        | {
            "n_extant": COUNT,
            "max_age": (*COUNT, {"total_time": None, "n_extant": 3}),
            "record": ("complete", "extant"),
        },
    ),
    models.StateDependent: (
        {"birth": 1.0, "total_time": 0.5, "trait": traits.discrete(states=2, switch=1.0)},
        GROWING | {"trait": each(lambda x: traits.discrete(states=2, switch=1.0, start=x), rows([0], [1]))},
    ),
    models.ValueDependent: (
        {"birth": 1.0, "total_time": 0.5, "trait": traits.continuous()},
        GROWING | {"trait": each(lambda x: traits.continuous(trend=x), RATE)},
    ),
    models.GeneDependent: (
        {"birth": 1.0, "total_time": 0.5, "genome": genome(initial_families=2)},
        GROWING
        | {"trait": FAMILIES["trait"], "genome": each(lambda x: genome(loss=x, initial_families=2), RATE)},
    ),
    models.Lineages: (
        {"reactions": SAMPLED, "start": {"A": 1}, "types": ["A", "B"], "total_time": 0.5},
        {
            "model": (*each(lambda x: lineages.bd(2, 1, x), CHANCE), READY),
            "reactions": each(lambda x: SAMPLED | {"A -> B": x}, RATE),
            "start": each(lambda x: {"A": 1, "S": x}, COUNT),
            "types": (["A", "B"], {"A": 0, "B": 0}),
            "first_type": each(lambda x: {"A": x, "B": 1 - x}, CHANCE),
            "total_time": CHANCE,
            "until_samples": COUNT,
            "until_extant": COUNT,
            "min_samples": COUNT,
            "sampling": CHANCE,
            "pulses": each(lambda x: [(0.1, "B -> 0", x)], CHANCE),
            "trace": YES,
            "scores": YES,
        },
    ),
    models.ContinuousTrait: (
        {},
        {
            "name": ("mass", "beak"),
            "record": ("nodes", "path"),
            "rate": each(lambda x: {"a": 1.0, "b": x}, RATE),
            "start": RATE,
            "trend": RATE,
            "reverts_to": (*RATE, PULLED),
            "pull": (*RATE, PULLED),
            "correlation": (*each(lambda x: {("a", "b"): x}, RATE), TWO_TRAITS),
            "at_speciation": RATE,
            "regimes": (Clade({"x": "a"}), Clade({"x": "b"}), PULLED | {"reverts_to": {"x": 1, "rest": 0}}),
        },
    ),
    models.DependentTraits: (
        {"traits": dict.fromkeys("ab", traits.discrete(states=2, switch=1.0)), "name": "a"},
        {
            "traits": each(
                lambda x: {y: traits.discrete(states=2, switch=DrivenBy("a", {0: x})) for y in "ab"}, RATE
            ),
            "name": ("a", "b"),
            "scores": YES,
            "record": ("history", "nodes"),
            "trace": YES,
        },
    ),
    models.DiscreteTrait: (
        {"states": 2, "switch": 1.0},
        {
            "name": ("diet", "habitat"),
            "states": (["a", "b"], ["b", "a"]),
            "switch": rows(CHAIN, 2 * CHAIN),
            "start": rows([0.5, 0.5], [0.4, 0.6]),
            "at_speciation": CHANCE,
            "record": ("history", "nodes"),
            "liability": (*RATE, THRESHOLD),
            "threshold": (*RATE, THRESHOLD),
            "correlation": (*each(lambda x: {("a", "b"): x}, RATE), THRESHOLD | TWO_TRAITS),
            "trace": YES,
            "scores": YES,
        },
    ),
    models.GeneFamilies: ({"initial_families": 2}, FAMILIES),
    models.OrderedGenomes: (
        {"initial_families": 2},
        FAMILIES
        | dict.fromkeys([*MOVES, "fission", "fusion", "chromosome_loss", "chromosome_origination"], RATE)
        | {f"{name}_extent": COUNT for name in ["duplication", "transfer", "loss", *MOVES]}
        | {"families": each(lambda x: [family("x", loss=x, origin="a")], RATE)}
        | {"inversion_probability": CHANCE, "chromosomes": COUNT, "topology": ("circular", "linear")},
    ),
    models.Nucleotides: (
        {},
        {name: x for name, x in FAMILIES.items() if name in models.Nucleotides.parameters()}
        | dict.fromkeys([*MOVES, "fission", "fusion", "chromosome_loss", "chromosome_origination"], RATE)
        | dict.fromkeys(["insertion", "deletion"], RATE)
        | {name: COUNT for name in models.Nucleotides.parameters() if name.endswith("_extent")}
        | dict.fromkeys(["chromosomes", "root_length", "genes", "gene_length"], COUNT)
        | {"inversion_probability": CHANCE, "topology": ("circular", "linear"), "trim_overlaps": YES}
        | {"gff": ("forward.gff", "reverse.gff"), "fasta": ("roots.fasta", "whole.fasta")},
    ),
    models.Substitutions: (
        {"model": sequences.jc69(), "length": 4},
        {
            "model": each(lambda x: sequences.hky85(2.0).across_sites(gamma_shape=x), RATE),
            "length": rows(4, 3),
            "partitions": (
                *each(lambda x: [(sequences.jc69(), 4, x)], RATE),
                {"model": None, "length": None},
            ),
            "substitution": RATE,
            "divergence": RATE,
            "intergene_model": (*each(sequences.hky85, RATE), {"length": None}),
            "intergene_speed": (*RATE, {"length": None}),
            "profiles": (*rows([0.1, 0.2, 0.3, 0.4], [0.4, 0.3, 0.2, 0.1]), {"length": None}),
            "insertion": RATE,
            "deletion": RATE,
            "insertion_extent": (*COUNT, {"insertion": 0.1}),
            "deletion_extent": (*COUNT, {"deletion": 0.1}),
            "root": ("ACGT", "ACGA"),
            "root_name": ("x", "y", {"root": "roots.fasta"}),
            "gaps": ("whole.fasta", "gapped.fasta"),
            "ancestral": YES,
            "scores": (*YES, {"insertion": 0.1}),
        },
    ),
    models.Coalescent: (
        {"size": 1.0},
        {"size": RATE, "individuals": COUNT, "loci": COUNT, "trace": YES, "scores": YES},
    ),
    models.PooledProcess: (
        {"model": gillespie.MarkovChain(CHAIN), "total_time": 1.0, "times": [0]},
        {
            "model": each(gillespie.MarkovChain, rows(CHAIN, 2 * CHAIN)),
            "total_time": CHANCE,
            "times": ([0.1, 0.2], [0.1, 0.3]),
        },
    ),
    models.JumpProcess: (
        {"model": gillespie.MarkovChain(CHAIN), "total_time": 1.0},
        {
            "model": each(gillespie.MarkovChain, rows(CHAIN, 2 * CHAIN)),
            "total_time": CHANCE,
            "times": ([0.1, 0.2], [0.1, 0.3]),
            "occupation": YES,
            "history": YES,
            "trace": YES,
            "scores": YES,
        },
    ),
}


@pytest.fixture
def no_work(monkeypatch):
    """A run that is let in stops once its manifest is written, so only the fingerprint can refuse another."""

    def stream(*_):
        raise InterruptedError

    monkeypatch.setattr("zombi_jax.run.streaming.stream", stream)
    monkeypatch.setattr("zombi_jax.store.writer.RunWriter._undo", lambda self: None)


def test_every_field_of_every_model_has_a_case():
    classes = [x for x in vars(models).values() if isinstance(x, type) and issubclass(x, models.Model)]
    assert CASES.keys() == set(classes) - {models.Model, models.GeneContent}  # which is a part of another
    for model, (_, changes) in CASES.items():
        fields = {name for name, about in model.parameters().items() if not isinstance(about.kind, Limit)}
        assert fields - changes.keys() == ({"n_extant"} if model.level == "joint" else set())


@pytest.mark.parametrize(
    ("model", "field"),
    [
        # The models of spacers need genomes, which take long to compile.
        pytest.param(model, field, marks=[pytest.mark.slow] * field.startswith("intergene"))
        for model, (_, changes) in CASES.items()
        for field in changes
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_a_change_to_any_field_in_its_last_row_is_refused(tmp_path, monkeypatch, no_work, model, field):
    monkeypatch.chdir(tmp_path)
    for name, text in FASTA.items():
        Path(name).write_text(text)
    before, after, *needs = CASES[model][1][field]
    keywords = CASES[model][0] | dict(*needs) | dict(seed=1, replicates=ROWS, out="run")
    source = zombi_jax.genomes.simulate_genomes_nucleotide(TREE) if field.startswith("intergene") else TREE
    for _ in range(2):
        with pytest.raises(InterruptedError):
            simulate.simulate(model, keywords | {field: before}, source)
    with pytest.raises(FileExistsError, match="already holds"):
        simulate.simulate(model, keywords | {field: after}, source)


def digests(model):
    return simulator_for(model, Options.of(), TREE).digests(1)


def test_a_field_at_its_default_is_not_in_the_fingerprint():
    @dataclass(frozen=True, kw_only=True, eq=False)
    class Later(models.GeneFamilies):
        doubling: bool = parameter(False, Switch(), "A keyword of a later release.")

    plain = digests(models.GeneFamilies.of(loss=0.2))
    assert digests(Later.of(loss=0.2, transfer=0, replacement=False, transfer_to="uniform")) == plain
    assert digests(Later.of(loss=0.2, doubling=True)).keys() - plain.keys() == {"doubling"}


def test_what_the_text_of_a_model_hides_is_in_its_fingerprint():
    first, second = (traits.simulate_discrete(TREE, states=2, switch=1.0, seed=seed) for seed in (1, 2))
    a, b = (DrivenBy(driver, {0: 2}) for driver in (first, second))
    swapped = [models.GeneFamilies.of(duplication=a, transfer=b, loss=loss) for loss in (a, b)]
    assert digests(swapped[0]) != digests(swapped[1])
    scaled = (sequences.from_generator(3 * CHAIN, "AB", normalise=x) for x in (True, False))
    assert len({digests(models.Substitutions.of(model=x, length=1))["model"] for x in scaled}) == 2
    rates = np.array([[0, 1.0], [2, 0]])
    frames = (pd.DataFrame(rates, order, order) for order in (["a", "b"], ["b", "a"]))
    assert len({digests(models.DiscreteTrait.of(states=["a", "b"], switch=x))["switch"] for x in frames}) == 2


def test_a_longer_list_for_all_is_no_extension(tmp_path, no_work):
    def call(count):
        pulses = [(0.1 * (1 + index), 0.5) for index in range(count)]
        species.simulate_species_tree(
            [1.0] * count, total_time=1, mass_extinctions=pulses, seed=1, out=tmp_path
        )

    with pytest.raises(InterruptedError):
        call(2)
    with pytest.raises(FileExistsError, match="mass_extinctions"):
        call(3)


def capped(cap, births=lambda rate: rate):
    return gillespie.Process(lambda n, _: births(jnp.where(n < cap, 1.0, 0.0)), lambda n, *_: n + 1, 0)


def test_a_process_is_told_by_what_its_functions_close_over(tmp_path):
    def call(process, count=20):
        return gillespie.simulate(process, 1.0, replicates=count, seed=1, out=tmp_path)

    assert call(capped(35)).final_state.max() < 35
    with pytest.raises(FileExistsError, match=r"other parameters or inputs \(model\)"):
        call(capped(1000))
    assert len(call(capped(35), 30)) == 30


def test_a_process_that_calls_back_into_python_is_not_continued(tmp_path, no_work):
    outside = partial(jax.pure_callback, np.abs, jax.ShapeDtypeStruct((), float), vmap_method="sequential")
    for error, cause in (InterruptedError, None), (FileExistsError, "uses a callback into Python"):
        with pytest.raises(error, match=cause):
            gillespie.simulate(capped(35, outside), 1.0, seed=1, out=tmp_path)


def fingerprint(function):
    return Fingerprinter(function=function).digests_within(function)


def defined(text, **names):
    exec(text, names)
    return names["f"]


class Scaler:
    def __init__(self, scale):
        self.scale = scale

    def __call__(self, ids):
        return self.scale


# Each gives a function that depends on its argument, by another way.
WAYS = {
    "code": lambda x: defined(f"def f(ids): return ids[0] + {x}"),
    "operator": lambda x: defined(f"def f(ids): return ids[0] {' +-'[x]} 1"),
    "closure": lambda x: lambda ids: x,
    "default": lambda x: lambda ids, y=x: y,
    "global": lambda x: defined("def f(ids): return [X for _ in ids]", X=x),
    "helper": lambda x: defined(f"def g(): return g, {x}\ndef f(ids): return g()"),
    "attribute": lambda x: defined("def f(ids): return A.cap", A=Namespace(cap=x)),
    "method of a dict": lambda x: defined("def f(ids): return D.get('cap')", D={"cap": x}),
    "class": lambda x: defined(f"class C:\n @property\n def p(self): return {x}\ndef f(ids): return C().p"),
    "instance": Scaler,
    "bound method": lambda x: Scaler(x).__call__,
    "partial": lambda x: partial(max, x),
    "cached": lambda x: lru_cache(lambda ids: x),
    "jit": lambda x: jax.jit(lambda ids: x),
    "vmap": lambda x: jax.vmap(lambda ids: x),
    "array": lambda x: Scaler(np.append(np.zeros(5000), x)),
    "data frame": lambda x: Scaler(pd.DataFrame({"a": [1.0]}, index=["ab"[x - 1]])),
    "set": lambda x: Scaler({"a", "b", x}),
    "generator of numbers": lambda x: Scaler(np.random.default_rng(x)),
    "rate": lambda x: Scaler(OnTime({0: x})),
    "trees": lambda x: Scaler(species.parse_trees(f"(a:{x},b:{x});")),
    "one tree": lambda x: Scaler(species.parse_trees(f"(a:{x},b:{x});")[0]),
    "process": lambda x: Scaler(capped(x)),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_function_is_told_by_all_that_it_reads(way):
    assert fingerprint(WAYS[way](1)) == fingerprint(WAYS[way](1)) != fingerprint(WAYS[way](2))


def test_a_function_is_told_by_the_files_modules_and_variables_that_it_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for folder in "my_package", "data":
        Path(folder).mkdir()
    Path("my_package/settings.py").write_text("CAP = 1")
    text = """def f(ids):
        import os
        from my_package import settings
        return settings.CAP, open('t.csv'), os.getenv('CAP'), DATA / 'u.csv', load('study'), load('trees')"""
    function, seen = defined(text, DATA=Path("data")), []
    for change in (
        lambda: Path("t.csv").write_text("1"),
        lambda: Path("t.csv").write_text("2"),
        lambda: Path("data/u.csv").write_text("1"),
        lambda: Path("data/u.csv").write_text("2"),
        lambda: monkeypatch.setenv("CAP", "5"),
        lambda: setattr(sys.modules["my_package.settings"], "CAP", 2),
        *[lambda: TREE.write("study/species", overwrite=True), lambda: TREE.write("trees", overwrite=True)]
        * 2,
    ):
        change()
        assert fingerprint(function) == fingerprint(function) not in seen
        seen.append(fingerprint(function))
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "7")
    assert fingerprint(function) == seen[-1]


@pytest.mark.parametrize("taken", ["from .caps import CAP", "from . import caps; CAP = caps.CAP"])
def test_a_function_is_told_by_what_it_takes_through_a_relative_import(monkeypatch, taken):
    package, caps = ModuleType("own"), ModuleType("own.caps")
    package.__path__, package.__file__, caps.__file__ = [], "own/__init__.py", "own/caps.py"
    for module in package, caps:
        monkeypatch.setitem(sys.modules, module.__name__, module)
    function, seen = defined(f"def f(ids):\n {taken}\n return CAP", __package__="own"), []
    for caps.CAP in 1, 1, 2:
        seen.append(fingerprint(function))
    assert seen[0] == seen[1] != seen[2]


def test_what_a_function_does_not_read_leaves_its_fingerprint_alone():
    first = defined("def f(ids): return A.seed, E", A=Namespace(seed=1, shard=1), E=Execution(workers=1), X=1)
    text = "\n\ndef f(ids):\n  # moved\n  return A.seed, E"
    assert fingerprint(first) == fingerprint(defined(text, A=Namespace(seed=1, shard=2), E=Execution(), X=2))


SCRIPT = """
import dataclasses, sys, numpy as np, scipy.stats, zombi_jax
from zombi_jax import sequences, species
@dataclasses.dataclass
class Settings:
    names: frozenset = frozenset("abcdef")
settings, prior, model = Settings(), scipy.stats.uniform(0, 1), sequences.hky85(2.0)
def f(ids):
    return {"x": prior.ppf(np.array(ids) / 9) + len(vars(settings)) + model.generator[0, 1]}
zombi_jax.map_replicates(f, int(sys.argv[1]), "out")
"""


@pytest.mark.slow
def test_another_process_goes_on_with_the_same_function(tmp_path):
    for count in "3", "5":
        subprocess.run([sys.executable, "-c", SCRIPT, count], cwd=tmp_path, check=True)
    assert len(zombi_jax.load(tmp_path / "out")["x"]) == 5


def test_an_edit_that_the_first_replicates_do_not_show_is_refused_by_name(tmp_path):
    def call(cap):
        return map_replicates(lambda ids: {"x": np.minimum(ids, cap)}, 100, tmp_path)["x"].max()

    assert call(90) == call(90) == 90
    with pytest.raises(FileExistsError, match=r"other parameters or inputs \(cap\)"):
        call(95)


def test_a_function_that_shows_its_progress_and_names_its_own_folder_goes_on(tmp_path):
    def simulator(ids, out=tmp_path / "run"):
        print(out, file=sys.stderr), print(len(ids), file=log), bar.update(len(ids))
        return {"x": np.array(ids)}

    with (tmp_path / "log").open("w") as log, tqdm(total=9) as bar:
        for count in 5, 9:
            assert len(map_replicates(simulator, count, tmp_path / "run")["x"]) == count


def test_a_function_without_a_fingerprint_is_stored_but_not_continued(tmp_path):
    lock = threading.Lock()

    def simulator(ids):
        with lock:
            return {"x": np.array(ids)}

    with pytest.raises(ValueError, match="shards could not be told"):
        map_replicates(simulator, 5, tmp_path, Execution(shard=(0, 2)))
    with pytest.warns(UserWarning, match=r"cannot be continued .*\(through lock\)"):
        assert len(map_replicates(simulator, 5, tmp_path)["x"]) == 5
    with (
        pytest.raises(FileExistsError, match=r"cannot be told from this one, .*_thread\.lock"),
        pytest.warns(UserWarning),
    ):
        map_replicates(simulator, 9, tmp_path)
    assert json.loads((tmp_path / "manifest.json").read_text())["recipe"]["fingerprint"] is None


@pytest.mark.slow
def test_a_study_is_told_by_its_reference_tree_and_by_blanks_in_names(tmp_path):
    def call(state="a b", age=1, rate="2*0.5"):
        (tmp_path / "r.nwk").write_text(f"((a:{age},b:{age}):{3 - age},c:3);")
        (tmp_path / "m.toml").write_text(
            f"seed = 1\n[species]\nbirth = '{rate}'\nuntil_extant = 4\n"
            f"keep = \"nltt_distance(reference='r.nwk')\"\n[traits]\nstates = ['{state}', 'c']\nswitch = 1"
        )
        return study.run(tmp_path / "m.toml", tmp_path / "out")

    call()
    assert len(call(rate="2 * 0.5")["status"]) == 1
    for change, cause in ({"state": "ab"}, "traits.states"), ({"age": 2}, "species.reference"):
        with pytest.raises(FileExistsError, match=cause):
            call(**change)
