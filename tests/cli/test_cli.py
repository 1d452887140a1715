"""The command line."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from along import assert_same_traits
from checks import assert_same_trees

import zombi_jax
from zombi_jax.cli.cache import keep_compilations
from zombi_jax.joint import simulate_joint
from zombi_jax.rates import modifiers as mod
from zombi_jax.rates import scope
from zombi_jax.species import simulate_species_tree
from zombi_jax.traits import discrete, simulate_continuous, simulate_discrete


def test_flags_give_the_replicates_of_the_python_call(run):
    done, said = run(
        "species out --total-time 3 --min-extant 2 --start crown --sampling 0.8 --fossils 0.1",
        *("--replicates", "5:2.5e1", "--seed", "9"),
        *("--birth", "1.5 * OnTime({0: 1, 2: 0.3})", "--death", "Global(0.3)"),
        *("--mass-extinctions", "[(1, 0.2)]", "--mass-extinctions", "{2.5: 0.1}"),
    )
    trees = simulate_species_tree(
        1.5 * mod.OnTime({0: 1, 2: 0.3}),
        scope.Global(0.3),
        total_time=3,
        min_extant=2,
        start="crown",
        sampling=0.8,
        fossils=0.1,
        mass_extinctions=[(1, 0.2), (2.5, 0.1)],
        replicates=range(5, 25),
        seed=9,
    )
    assert done and repr(trees) in said
    assert_same_trees(zombi_jax.load("out/species"), trees)


def test_a_run_is_exported_and_neither_is_replaced_unasked(run, tmp_path):
    assert run("species out --n-extant [3,4] --quiet") == (True, "")
    assert run("export out")[0]
    newicks = zombi_jax.load("out").newicks()
    assert (tmp_path / "out/export/species/species_complete.nwk").read_text().splitlines() == newicks
    for command in "export out", "species out --n-extant 5":
        done, said = run(command)
        assert not done and "--force" in said and zombi_jax.load("out").newicks() == newicks
        assert run(f"{command} --force")[0]
    assert zombi_jax.load("out").n_extant.tolist() == [5]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("species out", "a stop rule is needed"),
        ("species out --total-time 1 --birth -1", "birth must be finite and at least 0"),
        ("species out --total-time 1 --death 0,3", "with a point"),
        ("species out --total-time 1 --birth PerSite(1)", "accepts PerLineage, Global"),
        ("species out --total-time Global(1)", "total_time must be a number"),
        ("species out --total-time 1 --replicates 1.5", "not a whole number"),
        ("species out --total-time 1 --replicates 9:3", "empty"),
        ("species out --total-time 1 --mass-extinctions 0.5", "pairs"),
        ("species out --total-time 1 --birth 1e12", "max_lineages"),
        ("species out --total-time 1 --replicates 1e17", "room for"),
        ("export out", "no such folder"),
    ],
)
def test_a_mistake_is_one_message_and_writes_nothing(run, tmp_path, command, cause):
    done, said = run(command)
    assert not done and cause in said
    assert not list(tmp_path.iterdir())


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "zombi_jax", "species", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--until-extant" in result.stdout
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported and not imported & {"jax", "numpy", "pyarrow"}


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_an_interrupt_stops_a_long_run_and_keeps_what_is_done(tmp_path, number):
    # Nearly every attempt fails, so this would run for hours and write little.
    flags = "species out --birth 1 --death 2 --until-extant 14 --replicates 1e7"
    with subprocess.Popen(
        [sys.executable, "-m", "zombi_jax", *flags.split()], cwd=tmp_path, stderr=subprocess.PIPE
    ) as process:
        try:
            while process.poll() is None and not any(tmp_path.rglob("*.parquet")):
                time.sleep(0.05)
            process.send_signal(number)
            errors = process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert process.returncode == 128 + number and b"Traceback" not in errors
    assert len(zombi_jax.load(tmp_path / "out", partial=True)) and not list(tmp_path.rglob(".unfinished*"))


SIGNAL_DURING_COLLECTION = """
import gc, signal, sys
from zombi_jax.cli.app import main
def once(*_):
    if "jax" in sys.modules:
        gc.callbacks.remove(once)
        signal.raise_signal({number})
gc.callbacks.append(once)
sys.argv[1:] = "species out --until-extant 5".split()
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_an_interrupt_during_garbage_collection_is_not_lost(tmp_path, number):
    program = SIGNAL_DURING_COLLECTION.format(number=int(number))
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert result.returncode == 128 + number and b"Traceback" not in result.stderr
    assert not list(tmp_path.rglob("*.parquet"))


def test_a_progress_bar_counts_the_replicates(capsys):
    simulate_species_tree(1, until_extant=3, replicates=900, execution=zombi_jax.Execution(progress=True))
    assert "900/900" in capsys.readouterr().err


def test_a_tree_file_is_stored_and_exported(run, tmp_path):
    (tmp_path / "mine.nwk").write_text("('a b':2,c:1):1;")
    for words, cause in {
        "--tree mine.nwk": "mine.nwk, tree 1: it is not ultrametric",
        "--tree mine.nwk --birth 1.0 --seed 1": "cannot go with --birth, --seed",
        "--tree mine.nwk --ragged drop": "ragged must be",
        "--tree other.nwk": "other.nwk",
        "--total-time 1 --ragged extend": "give --tree",
    }.items():
        done, said = run(f"species out {words}")
        assert not done and cause in said and not (tmp_path / "out").exists()
    assert run("species out --tree mine.nwk --ragged extinct")[0]
    assert not run("species out --tree mine.nwk --ragged extend")[0]
    assert run("export out")[0]
    assert (tmp_path / "out/export/species/species_extant.nwk").read_text() == "'a b':3;\n"
    (tmp_path / "mine.nwk").write_text("\nn0:1;\n")
    done, said = run("species out --tree mine.nwk --force --quiet")
    assert done and said.startswith("Note: mine.nwk")


def test_traits_read_earlier_levels_and_give_the_replicates_of_the_python_calls(run):
    assert run("species out --n-extant 6 --death 0.3 --replicates 4 --seed 1")[0]
    assert run("traits out --name habitat --states land,water --switch 0.4 --start land --seed 2")[0]
    done, said = run(
        "traits out --regimes habitat --pull 2 --start 1 --replicates 8 --seed 2",
        *("--rate", "0.5 * DrivenBy('habitat', {'water': 4})", "--reverts-to", "{'land': 0, 'water': 3}"),
    )
    assert done and said.startswith("8 continuous traits, seed 2")
    trees = simulate_species_tree(1.0, 0.3, n_extant=6, replicates=4, seed=1)
    habitat = simulate_discrete(
        trees, states=["land", "water"], switch=0.4, start="land", name="habitat", seed=2
    )
    model = dict(rate=0.5 * mod.DrivenBy(habitat, {"water": 4}), reverts_to={"land": 0, "water": 3})
    size = simulate_continuous(trees, **model, regimes=habitat, pull=2, start=1, replicates=8, seed=2)
    assert_same_traits(zombi_jax.load("out/traits"), size)
    assert run("export out")[1].count("Wrote") == 3
    assert Path("out/export/traits_habitat/trait_tree.nwk").read_text().splitlines() == habitat.newicks()

    assert run("species out --n-extant 6 --replicates 4 --force")[0]
    assert_same_traits(zombi_jax.load("out/traits", allow_stale=True), size)
    done, said = run("traits out --force --rate", "DrivenBy('habitat', {'water': 4})")
    assert not done and "traits_habitat is stale" in said
    assert_same_traits(zombi_jax.load("out/traits", allow_stale=True), size)


def test_a_joint_run_and_a_trait_that_it_drives(run):
    flags = (
        "joint out --states small,large --switch 0.3 --start small --until-extant 9 --replicates 5 --seed 3"
    )
    assert run(flags, "--birth", "DrivenBy('trait', {'large': 2})")[0]
    trait = discrete(states=["small", "large"], switch=0.3, start="small")
    runs = simulate_joint(
        birth=mod.DrivenBy("trait", {"large": 2}), trait=trait, until_extant=9, replicates=5, seed=3
    )
    assert_same_traits(zombi_jax.load("out/joint").trait, runs.trait)
    assert run("traits out --seed 4 --rate", "DrivenBy('trait', {'large': 0})")[0]
    size = simulate_continuous(runs.trees, rate=mod.DrivenBy(runs.trait, {"large": 0}), seed=4)
    assert_same_traits(zombi_jax.load("out/traits"), size)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("traits empty", "run `zombi-jax species` first"),
        ("traits out --tree a.nwk --switch 1", "needs --states"),
        ("traits out --tree a.nwk --states a,b --switch 1 --pull 2", "discrete trait cannot use --pull"),
        ("traits out --tree a.nwk --name ../x", "name of a trait"),
        ("traits out --tree a.nwk --rate DrivenBy('diet',{1:2})", "no trait 'diet'"),
        ("joint out --states a,b --switch 1 --n-extant 5", "until_extant"),
        ("joint out --states stem,root --switch 1 --total-time 1 --start stem", "--trait-start"),
    ],
)
def test_bad_flags_of_traits_leave_nothing(run, words, message):
    Path("a.nwk").write_text("(a:1,b:1);")
    done, said = run(words)
    assert not done and message in said and not Path("out").exists()


def test_states_may_be_a_count(run):
    assert run("joint out --states 3 --switch 1 --until-extant 4")[0]
    assert zombi_jax.load("out/joint").trait.states == [0, 1, 2]
    done, said = run("traits out --states [] --switch 1")
    assert not done and "from 2 to 1,024 states, not 0" in said


@pytest.mark.slow
def test_a_repeated_command_compiles_nothing_and_a_cache_that_others_can_write_is_not_used(
    tmp_path, monkeypatch
):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    programs = []
    for flags in "a --n-extant 5", "b --n-extant 9 --birth 2 --replicates 70":
        subprocess.run(
            [sys.executable, "-m", "zombi_jax", "species", *flags.split()], cwd=tmp_path, check=True
        )
        programs.append(sorted(tmp_path.rglob("*-cache")))
    assert programs[0] == programs[1] != []
    (tmp_path / "zombi_jax").chmod(0o777)
    keep_compilations()
    assert "JAX_COMPILATION_CACHE_DIR" not in os.environ
