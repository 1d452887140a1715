"""The examples of the manual run, and print what it says."""

import doctest
import os
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest

from zombi_jax.models import MODELS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), (file, anchor)


@pytest.mark.parametrize(
    "page", [PAGES[0], *(pytest.param(x, marks=pytest.mark.slow) for x in PAGES[1:])], ids=lambda x: x.name
)
def test_the_examples_of_a_page(page, run, monkeypatch):
    monkeypatch.syspath_prepend(".")
    monkeypatch.setitem(MODELS, "traits", dict(MODELS["traits"]))  # one page adds a model
    text, names = page.read_text(encoding="utf-8"), {}
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "pycon":
            test = doctest.DocTestParser().get_doctest(block, names, page.name, str(page), 0)
            assert not doctest.DocTestRunner(optionflags=FLAGS).run(test, clear_globs=False).failed
            names = test.globs
        elif name := re.match(r"# (\w+\.(toml|py))\n", block):
            Path(name[1]).write_text(block, encoding="utf-8")
        elif language == "console":
            command, _, expected = block.partition("\n")
            done, said = run("", *shlex.split(command.partition("zombi-jax ")[2]))
            assert done and doctest.OutputChecker().check_output(expected, said, FLAGS), said


def test_the_first_command_of_the_readme(run):
    command = re.search(r"bin/zombi-jax (.*)", PAGES[0].read_text(encoding="utf-8"))[1]
    shutil.copytree(ROOT / "examples", "examples")
    done, said = run(command, "--replicates", "50")
    assert done and "50 replicates of species, habitat, genomes, sequences, seed 1" in said


def run_example(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def inference_example(name, monkeypatch, size, *arguments):
    names = run_example(name, monkeypatch, "--size", size, *arguments)
    assert Path(f"{name}.png").stat().st_size > 5000
    return names


def test_the_reference_has_the_docstrings_as_they_are():
    """If it fails, run `python docs/build_reference.py`."""
    built = runpy.run_path(str(ROOT / "docs" / "build_reference.py"))
    assert built["reference"]() == built["PAGE"].read_text(encoding="utf-8")


def test_every_example_is_run_by_a_test():
    text = Path(__file__).read_text(encoding="utf-8")
    assert not [x.stem for x in (ROOT / "examples").glob("*.py") if f'example("{x.stem}"' not in text]


@pytest.mark.slow
def test_a_lockdown_makes_the_epidemic_smaller(monkeypatch, capsys):
    run_example("epidemic", monkeypatch)
    said = capsys.readouterr().out
    free, locked = map(float, re.findall(r"([\d.]+) infected", said))
    # The deterministic epidemic with R0 = 2.5 infects 90, and about one in six dies out at once.
    assert 65 < free < 85 and locked < 0.8 * free and "passed" in said.lower()


@pytest.mark.slow
def test_the_mass_extinction_takes_its_share(monkeypatch):
    nodes = run_example("mass_extinction", monkeypatch)["trees"].nodes
    lost, left = np.sum(nodes.end == 4.5), np.sum((nodes.start < 4.5) & (nodes.end > 4.5))
    # Trees that keep ten tips have lost somewhat less than the 85% of the model.
    assert 0.75 < lost / (lost + left) < 0.85 and Path("mass_extinction.png").stat().st_size > 5000


@pytest.mark.slow
def test_the_fast_state_is_common_unless_switches_are_frequent(monkeypatch):
    found = run_example("state_dependent", monkeypatch)
    # In a large tree the shares are the leading eigenvector of growth and switching.
    limits = [np.linalg.eigh([[0.7 - q, q], [q, 1.7 - q]])[1][:, 1] for q in found["RATES"][-2:]]
    np.testing.assert_allclose(found["shares"][-2:], [x[1] / x.sum() for x in limits], atol=0.01)
    assert (found["shares"] > 0.5).all()


@pytest.mark.slow
def test_lineage_sorting_misleads_about_species_but_not_about_genes(monkeypatch):
    found = inference_example("lineage_sorting", monkeypatch, 2)
    assert found["sorting"][0] < 0.1 and found["sorting"][-1] > 0.5
    if not found["FASTTREE"]:
        pytest.skip("needs FastTree")
    of_locus, _, of_genes = (each.mean(axis=1) for each in found["errors"].values())
    assert of_genes.max() < 0.3 and of_locus[-1] > of_locus[0] + 0.3


@pytest.mark.slow
def test_the_figure_of_the_readme(monkeypatch):
    found = inference_example("four_levels", monkeypatch, 50)
    assert np.corrcoef(np.log(found["effect"]), found["share"])[0, 1] > 0.3


@pytest.mark.slow
def test_birth_death_is_inadequate_for_a_slowdown_and_adequate_for_its_own_tree(monkeypatch):
    found = inference_example("adequacy", monkeypatch, 5000)
    assert found["p_values"]["gamma"] < 0.01
    own = found["species"].simulate_species_tree(0.1, 0.05, n_extant=100, sampling=0.5, seed=1)[0]
    Path("own.nwk").write_text(own.newick(extant=True))
    found = inference_example("adequacy", monkeypatch, 5000, "--tree", "own.nwk", "--sampling", 0.5)
    assert min(found["p_values"].values()) > 0.001 and 0.05 < found["birth"] < 0.2


@pytest.mark.slow
def test_abc_is_near_the_exact_posterior_of_a_tree(monkeypatch):
    Path("tree.nwk").write_text("((a:0.2,b:0.2):0.8,c:1);")
    found = inference_example("birth_death_abc", monkeypatch, 400, "--tree", "tree.nwk")
    for mean, sd, exact_mean, exact_sd in found["moments"].values():
        assert abs(mean - exact_mean) < 0.5 * exact_sd
        assert 0.5 < sd / exact_sd < 1.5


@pytest.mark.slow
def test_a_network_learns_the_birth_rates_of_bisse(monkeypatch):
    found = inference_example("bisse_npe", monkeypatch, 4000)
    for state in 0, 1:
        assert np.corrcoef(found["truth"][:, state], found["draws"][..., state].mean(1))[0, 1] > 0.7


@pytest.mark.slow
def test_the_posterior_of_bdei_is_calibrated(monkeypatch):
    for error, covered in inference_example("bdei_posterior", monkeypatch, 6000)["found"].values():
        # The prior alone gives median errors of 30% to 70%. The bound is 4.9 standard errors of 1,500 trees.
        assert error < 0.25 and abs(covered - 0.8) < 0.051


@pytest.mark.slow
def test_sbi_learns_the_birth_rates_of_bisse(monkeypatch):
    if "CI" not in os.environ:
        pytest.importorskip("sbi")
    found = inference_example("bisse_sbi", monkeypatch, 1000)
    assert np.corrcoef(found["truth"][:, 0], found["draws"][..., 0].mean(1))[0, 1] > 0.5


@pytest.mark.slow
def test_abc_finds_the_loss_rate_of_a_count_table(monkeypatch):
    found = inference_example("dtl_from_counts", monkeypatch, 400)
    assert 0.35 < found["intervals"]["loss"][0] < 1.2  # truly 0.6, and the median of the prior is 0.27
    # A table with every family twice tells of the same rates.
    table, lines = found["table"], found["table"].profiles.tolist() * 2
    Path("twice.csv").write_text("\n".join(",".join(map(str, x)) for x in [table.tip_names, *lines]))
    twice = found["genomes"].read_counts("twice.csv", found["tree"])
    assert np.allclose(*(found["summary"](x)["shares"] for x in (table, twice)))
