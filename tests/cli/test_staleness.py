"""A level whose inputs were replaced is refused by name, with the command that remakes it."""

import shlex
import shutil
from pathlib import Path

import pytest

import zombi_jax
from zombi_jax import StaleError, load, species, traits

SPECIES = "species d --until-extant 4 --replicates 3 --seed"
GENOMES = "genomes d --initial-families 2 --seed"
SEQUENCES = "sequences d --length 5 --seed 1"
HABITAT = "traits d --name habitat --states 2 --switch 1 --seed"
FIRST, CORRECTED = "((a:1,b:1):1,c:2);", "((a:1,c:1):1,b:2);"


@pytest.fixture
def do(run):
    def do(*commands):
        for command in commands:
            done, said = run("", *shlex.split(command))
            assert done, said
        return said

    return do


def assert_stale(run, folder, cause):
    """Gives the commands that remake it."""
    with pytest.raises(StaleError, match=f"{folder} is stale: .*{cause}") as raised:
        load(f"d/{folder}")
    for command in "export d --force", f"export d --level {folder} --force":
        done, said = run(command)
        assert not done and "is stale" in said
    assert f"{folder}: stale" in run("status d")[1] and len(load(f"d/{folder}", allow_stale=True))
    return [line.strip().removeprefix("zombi-jax") for line in str(raised.value).splitlines()[1:-1]]


def test_replaced_genomes_make_their_sequences_stale(run, do):
    do(f"{SPECIES} 1", f"{GENOMES} 1", SEQUENCES)
    assert "d/sequences is stale now" in do(f"{GENOMES} 2 --force")
    remake = assert_stale(run, "sequences", "genomes has been replaced")
    assert not Path("d/export").exists() and run("export d --allow-stale")[0]
    do(*remake, "export d --force")
    assert do("status d").count(": ok") == 3


def test_staleness_is_handed_down_and_the_commands_come_in_order(run, do):
    do(f"{SPECIES} 1", f"{HABITAT} 1", f"{GENOMES} 1 --loss \"DrivenBy('habitat', {{0: 2}})\"", SEQUENCES)
    assert "from species, traits_habitat" in do("status d")
    do(f"{HABITAT} 2 --force")
    assert_stale(run, "genomes", "traits_habitat has been replaced")
    assert "genomes is stale" in run(f"{SEQUENCES} --force")[1]
    do(f"{SPECIES} 2 --force")
    remake = assert_stale(run, "sequences", "genomes is stale")
    assert [command.split()[0] for command in remake] == ["traits", "genomes", "sequences"]
    do(*remake, "export d")
    assert load("d/genomes").model["loss"].startswith("1 * DrivenBy") and load("d/traits_habitat").seed == 2


def test_what_keeps_the_content_makes_nothing_stale(do):
    do(f"{SPECIES} 1", f"{HABITAT} 1", f"{SPECIES} 1 --replicates 5", "export d")
    do(f"{SPECIES} 1 --force --chunk-size 2", "export d --force")
    shutil.move("d", "moved")
    shutil.rmtree("moved/species")
    assert len(load("moved/traits_habitat")) == 3 and "species (gone)" in do("status moved")


def test_a_corrected_topology_of_the_same_age_is_noticed(run, do):
    Path("t.nwk").write_text(FIRST)
    do("species d --tree t.nwk", f"{GENOMES} 1")
    Path("t.nwk").write_text(f"[the same tree]\r\n{FIRST}\r\n")
    do("export d")
    Path("t.nwk").write_text(CORRECTED)
    do(*assert_stale(run, "species", "t.nwk have changed"))
    assert "genomes is stale" in run(SEQUENCES)[1]
    do(*assert_stale(run, "genomes", "species has been replaced"), SEQUENCES)
    assert load("d/sequences").trees[0].tip_names == ["a", "c", "b"]


def test_a_tree_that_one_command_was_given_serves_the_next(run, do):
    Path("t.nwk").write_text("((a:1,b:0.5):1,c:2);")
    do(f"{HABITAT} 1 --tree t.nwk --ragged extinct")
    Path("t.nwk").write_text("((a:1,b:0.5):1,c:2);\n\n")
    do(f"{SEQUENCES}", f"{GENOMES} 1 --loss \"DrivenBy('habitat', {{0: 2}})\"", "export d")
    assert load("d/sequences").n_extant.tolist() == load("d/genomes").n_extant.tolist() == [2]
    do("traits d --tree t.nwk --ragged extend")
    assert "ran on other trees" in run("export d --force")[1]
    Path("t.nwk").write_text(FIRST)
    assert "is stale" in run("traits d --force")[1]
    shutil.rmtree("d")
    do(f"{SEQUENCES} --tree t.nwk", f"{HABITAT} 1", "export d")
    shutil.rmtree("d/sequences")
    Path("t.nwk").unlink()
    do("traits d")
    assert load("d/traits").trees.newicks() == load("d/traits_habitat").trees.newicks()


def test_the_tree_of_a_model_file_is_followed_into_a_copy_of_the_project(run, do, monkeypatch):
    Path("v1").mkdir()
    Path("v1/t.nwk").write_text(FIRST)
    Path("v1/m.toml").write_text("species.tree = 't.nwk'\ntraits.rate = 1")
    do("run v1/m.toml --out v1/d --seed 7")
    monkeypatch.chdir(shutil.copytree("v1", "v2"))
    Path("t.nwk").write_text(CORRECTED)
    assert_stale(run, "species", "v2/t.nwk have changed")
    do(*assert_stale(run, "summary", "v2/t.nwk have changed"), "export d", "export ../v1/d")
    assert load("d/traits").trees[0].tip_names == ["a", "c", "b"] and load("d").seed == 7


@pytest.mark.slow
def test_sequences_are_remade_from_another_folder_with_the_files_of_their_project(run, do, monkeypatch):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    Path("root").write_text(">x\nACGT\n")
    Path("profiles.txt").write_text("1 2 3 4\n4 3 2 1\n")
    model = "profile_mixture('HKY{2}', 'profiles.txt')"
    do(f"{SPECIES} 1", f'sequences d --model "{model}" --root root --ancestral --seed 1')
    shutil.copytree(".", "../copy/inner")
    monkeypatch.chdir("../copy")
    Path("inner/root").write_text(">x\nTTGG\n")
    Path("inner/profiles.txt").write_text("0 0 1 1\n0 0 1 2\n")
    said = do(f"{SPECIES} 2 --force".replace(" d ", " inner/d "))
    do(said.split("zombi-jax ")[1].splitlines()[0])
    remade = load("inner/d/sequences")
    assert remade[0].founder() == "TTGG" and set(remade.tip_states.ravel()) == {2, 3}


def test_a_level_is_remade_on_what_it_ran_on(run, do):
    do(f"{SPECIES} 1", SEQUENCES, f"{GENOMES} 1", f"{SPECIES} 2 --force")
    do(*assert_stale(run, "sequences", "species has been replaced"))
    assert not load("d/sequences").on_gene_trees


def test_levels_on_different_trees_are_not_exported_together(run, do):
    Path("t.nwk").write_text(FIRST)
    Path("u.nwk").write_text(CORRECTED)
    do(f"{HABITAT} 1 --tree t.nwk", f"{GENOMES} 1 --tree u.nwk", "export d --level genomes")
    assert "ran on other trees" in run("export d --force")[1] and "on other trees" in do("status d")
    assert "ran on different trees" in run("traits d")[1]


def test_a_study_is_stale_once_a_command_replaces_one_of_its_levels(run, do):
    Path("m.toml").write_text("replicates = 3\nspecies = {birth = 1, until_extant = 4}\ntraits = {rate = 1}")
    do("run m.toml --out d", f"{HABITAT} 1", "traits d --force", "export d --level species")
    assert_stale(run, "summary", "traits has been replaced")
    do(f"{SPECIES} 2 --force")
    with pytest.raises(StaleError, match="summary is stale"):
        load("d")
    do(*assert_stale(run, "summary", "species has been replaced"))
    assert len(load("d")["status"]) == len(load("d/traits_habitat")) == 3


def test_a_summary_of_format_version_1_knows_when_its_trees_are_replaced(run, do):
    shutil.copytree(Path(__file__).parents[1] / "stored" / "version_1_study", "d")
    assert do("status d").count(": ok") == 5
    do("export d", f"{GENOMES} 1 --force")
    assert_stale(run, "sequences", "genomes has been replaced")
    assert "d/traits_habitat used the earlier species" in do(f"{SPECIES} 1 --force")
    assert_stale(run, "summary", "species has been replaced")


def test_python_calls_into_one_directory_follow_the_same_rule(tmp_path):
    def grow(seed, out):
        return species.simulate_species_tree(
            1.0, until_extant=4, replicates=9, seed=seed, out=out, overwrite=True
        )

    for source, level in ("species", "traits"), ("my_trees", "my_trait"):
        traits.simulate_continuous(grow(1, tmp_path / source)[2:5], out=tmp_path / level)
        assert len(load(tmp_path / level)) == 3
        grow(2, tmp_path / source)
    with pytest.raises(StaleError, match="overwrite=True"):
        load(tmp_path / "traits")
    assert len(zombi_jax.load(tmp_path / "my_trait")) == 3


def test_export_keeps_no_folder_of_a_level_that_is_gone(run, do):
    do(f"{SPECIES} 1", f"{HABITAT} 1", f"{GENOMES} 1", "export d")
    Path("d/export/genomes/notes.txt").write_text("mine")
    for folder in "d/traits_habitat", "d/genomes", "d/export/species":
        shutil.rmtree(folder)
    done, said = run("export d")
    assert not done and "--force" in said and not Path("d/export/species").exists()
    do("export d --force")
    assert not Path("d/export/traits_habitat").exists()
    assert [path.name for path in Path("d/export/genomes").iterdir()] == ["notes.txt"]


def test_status_shows_what_is_unfinished(do):
    do(f"{SPECIES} 1 --shard 0/3")
    said = do("status d")
    assert "species: unfinished" in said and "lacks 2 of 3" in said
