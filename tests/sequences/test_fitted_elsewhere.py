"""Our alignments and our models in the hands of codeml and IQ-TREE. A test is skipped without its program."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from checks import LEVEL
from scipy import linalg, stats

from zombi_jax import sequences
from zombi_jax.species import parse_trees

pytestmark = pytest.mark.slow
SHAPE, LENGTHS = "((a:{},b:{}):{},c:{},d:{});", np.array([0.3, 0.6, 0.2, 0.8, 0.4])
IQTREE = shutil.which("iqtree2")
needs_codeml = pytest.mark.skipif(not shutil.which("codeml"), reason="it needs codeml, of Debian's paml")
needs_iqtree = pytest.mark.skipif(not IQTREE, reason="it needs iqtree2, of Debian's iqtree")


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tree_of(text):
    return parse_trees(text, ragged="keep")[0]


TREE = tree_of(SHAPE.format(*LENGTHS))


def simulated(**keywords):
    """An alignment by the names of its tips. It and its tree are also written for the other program."""
    one = sequences.simulate_sequences(TREE, **keywords, seed=1)[0]
    Path("sites.phy").write_text(re.sub(r"(?m)^([a-d]) +", r"\1  ", one.phylip()))
    Path("tree.nwk").write_text(SHAPE.format(*LENGTHS))
    return dict(zip(TREE.tip_names, one.states(), strict=True))


def log_likelihood(states, model, tree=TREE, rate=1):
    nodes, size = tree.nodes, len(model.alphabet)
    generators, starts = model.generator.reshape(-1, size, size), model.frequencies.reshape(-1, size)
    tips = dict(zip(np.flatnonzero(nodes.child < 0), tree.tip_names, strict=True))

    def below(node, generator):
        parts = [below(child, generator) for child in np.flatnonzero(nodes.parent == node)]
        table = np.prod(parts, axis=0) if parts else np.eye(size)[states[tips[node]]]
        return table @ linalg.expm(generator * nodes.length[node]).T

    classes = zip(model.site_components, model.site_rates, model.site_weights, strict=True)
    return np.log(sum(w * below(0, generators[x] * own * rate) @ starts[x] for x, own, w in classes)).sum()


def codeml(**settings):
    """Run codeml, and give what it prints."""
    files = dict(seqfile="sites.phy", treefile="tree.nwk", outfile="fit.txt")
    zeros = "runmode model clock aaDist Mgene CodonFreq fix_kappa fix_omega alpha getSE RateAncestor method"
    given = files | dict.fromkeys(zeros.split(), 0)  # codeml has no defaults to rely on
    given |= dict(seqtype=1, fix_blength=1, kappa=1, omega=0.5, fix_alpha=1)
    Path("codeml.ctl").write_text("".join(f"{name} = {x}\n" for name, x in (given | settings).items()))
    return subprocess.run(
        ["codeml"], input="", capture_output=True, text=True, check=False, timeout=600
    ).stdout


@needs_codeml
def test_codeml_finds_the_mixture_that_was_simulated_in_a_mitochondrial_code():
    truth = sequences.m1a(3, 0.6, 0.05, code=2)
    states = simulated(model=truth, length=3000)
    codeml(NSsites=1, icode=1, method=1)
    found = re.search(r"lnL\(.*\): +(\S+).*\n.*\n(.*)", Path("fit.txt").read_text())
    best, estimates = float(found[1]), np.array(found[2].split(), float)
    fitted = sequences.m1a(*estimates[5:], code=2), tree_of(SHAPE.format(*estimates[[1, 2, 0, 3, 4]]))
    assert log_likelihood(states, *fitted) == pytest.approx(best, abs=0.01)

    def p_value(model, rate=1):
        return stats.chi2(len(estimates)).sf(2 * (best - log_likelihood(states, model, rate=rate)))

    each_alone = sequences.mixture([sequences.gy94(3, x, code=2) for x in (0.05, 1)], [0.6, 0.4])
    assert p_value(truth) > LEVEL > max(p_value(truth, 1.2), p_value(each_alone))


@needs_codeml
@pytest.mark.parametrize(
    ("number", "make", "arguments"),
    [
        (2, sequences.m2a, [3, 0.6, 0.3, 0.2, 4]),
        (7, sequences.m7, [3, 0.4, 1.3]),
        (8, sequences.m8, [3, 0.9, 0.4, 1.3, 4]),
    ],
)
def test_a_site_model_has_the_likelihood_that_codeml_gives_it(number, make, arguments):
    states = simulated(model=make(*arguments, code=5), length=300)
    # With -1 in front, codeml takes the numbers as they are.
    Path("in.codeml").write_text(" ".join(map(str, [-1, *LENGTHS[[2, 0, 1, 3, 4]], *arguments])))
    said = codeml(NSsites=number, icode=4, ncatG=10, fix_blength=0, noisy=3)
    theirs = float(re.search(r"lnL0? *= *(\S+)", said)[1])
    assert log_likelihood(states, make(*arguments, code=5)) == pytest.approx(theirs, abs=0.01)


def iqtree(*flags):
    words = [IQTREE, "-s", "sites.phy", "-te", "tree.nwk", "-pre", "fit", "-redo", "-nt", "1", *flags]
    said = subprocess.run(words, capture_output=True, text=True, check=True, timeout=600).stdout
    return float(re.search(r"BEST SCORE FOUND : (\S+)", said)[1])


F = "+F{0.1,0.2,0.3,0.4}"
STRINGS = [
    "TN{2,5}" + F + "+I{0.2}+G6{0.5}",
    "K3Pu{3,0.5}" + F + "+R3{0.5,0.2,0.3,1,0.2,3}",
    "TPM2u{0.5,3}" + F,
    "TPM3u{0.5,3}" + F,
    "TIM{3,0.5,5}" + F,
    "TIM3e{0.5,3,5}",
    "TVM{0.5,3,2,0.7}" + F,
    "102210{3,0.5}" + F,
    "MIX{JC:0.2:0.3,K2P{3}:2:0.7}+I{0.2}",
    "MIX{JC,K2P{4}}*R2{0.3,0.2,0.7,2}",
    "HKY{3}+FMIX{one:1:0.3,two:1:0.7}+G4{0.5}",
]


@needs_iqtree
@pytest.mark.parametrize("text", STRINGS)
def test_a_string_has_the_likelihood_that_iqtree_gives_it(text):
    own = "#nexus\nbegin models;\nfrequency one = 0.7 0.1 0.1 0.1;\nfrequency two = 0.1 0.2 0.3 0.4;\nend;\n"
    Path("own.nex").write_text(own)
    model = sequences.parse_model(text, definitions="own.nex")
    states = simulated(model=model, length=300)
    theirs = iqtree("-blfix", "-m", text, "-mdef", "own.nex")
    assert log_likelihood(states, model) == pytest.approx(theirs, abs=0.002)


@needs_iqtree
def test_the_partitions_that_iqtree_prints_have_the_likelihood_that_it_reports():
    states = simulated(partitions=[("HKY{3}" + F + "+I{0.2}+G4{1}", 300), ("K2P{2}+G4{1}", 300, 0.4)])
    Path("parts.nex").write_text(
        "#nexus\nbegin sets;\ncharset a = 1-300\\3 2-300\\3;\ncharset b = 3-300\\3;\ncharset c = 301-600;\n"
        "charpartition all = GTR+I+G: a, TIM2+I+R2: b, TNe+R2: c;\nend;\n"
    )
    best, tree, ours = iqtree("-p", "parts.nex"), tree_of(Path("fit.treefile").read_text()), 0
    for model, charset, rate in sequences.read_partitions("fit.best_model.nex"):
        sites = np.concatenate(charset.ranges)
        ours += log_likelihood({name: row[sites] for name, row in states.items()}, model, tree, rate)
    assert ours == pytest.approx(best, abs=0.02)
