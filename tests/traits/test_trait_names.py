"""A trait's random numbers follow its name."""

from pathlib import Path

import numpy as np
import pytest
from along import assert_same_traits
from checks import LEVEL
from scipy import stats

import zombi_jax
from zombi_jax import genomes, species, study
from zombi_jax.rates.modifiers import DrivenBy
from zombi_jax.traits import simulate_continuous, simulate_discrete

TREE = species.parse_trees("(a:1,b:1);")
RUN = dict(seed=1, replicates=20_000)
MK, HIDDEN = dict(switch=1.0), dict(liability=1.0, threshold=0.0)


def independence(first, second):
    """The p-value of the first tips' correlation, which is normal with variance 1 / n if there is none."""
    values = [each.tip_values.reshape(len(each), -1)[:, 0] for each in (first, second)]
    return 2 * stats.norm.sf(abs(np.corrcoef(*values)[0, 1]) * len(first) ** 0.5)


@pytest.mark.parametrize(
    ("simulate", "first", "second"),
    [
        (simulate_continuous, dict(name="mass"), dict(name="beak")),
        (simulate_continuous, dict(), dict(name="beak")),
        (simulate_continuous, dict(rate={"a": 1, "b": 1}), dict(rate={"c": 1, "d": 1})),
        (simulate_discrete, dict(MK, states=["a", "b"]), dict(MK, states=["c", "d"])),
        (simulate_discrete, dict(MK, states=2, name="diet"), dict(MK, states=2, name="habitat")),
        (simulate_discrete, dict(MK, states=2, record="nodes"), dict(MK, states=["a", "b"], record="nodes")),
        (simulate_discrete, dict(HIDDEN, states=["a", "b"]), dict(HIDDEN, states=["c", "d"])),
    ],
)
def test_traits_with_other_names_states_or_keys_are_independent(simulate, first, second):
    one, other = simulate(TREE, **first, **RUN), simulate(TREE, **second, **RUN)
    assert independence(one, other) > LEVEL
    mixed = np.where(np.arange(len(one)) % 10 == 0, one.tip_values.T, other.tip_values.T).T
    copied = type("Mixed", (), {"tip_values": mixed, "__len__": lambda _: len(mixed)})()
    assert independence(one, copied) < LEVEL


def test_a_trait_stays_matched_under_other_rates_and_drivers():
    run = dict(seed=1, replicates=5)
    plain = simulate_continuous(TREE, name="mass", **run).tip_values
    habitat = simulate_discrete(TREE, states=2, switch=0.0, start=0, **run)
    for rate in 4.0, DrivenBy(habitat, {0: 4}):
        np.testing.assert_allclose(
            simulate_continuous(TREE, name="mass", rate=rate, **run).tip_values, 2 * plain
        )


def test_a_level_never_draws_the_numbers_of_its_driver():
    driver = simulate_discrete(TREE, states=2, switch=1.0, **RUN)
    driven = simulate_discrete(TREE, states=2, switch=DrivenBy(driver, {0: 1}), **RUN)
    last = simulate_discrete(TREE, states=2, switch=DrivenBy(driven, {0: 1}), **RUN)
    assert min(independence(driver, driven), independence(driver, last), independence(driven, last)) > LEVEL
    assert independence(driver, simulate_discrete(TREE, states=2, switch=1.0, **RUN)) < LEVEL
    genes = genomes.simulate_genomes_family(TREE, loss=1.0, initial_families=1, **RUN)
    loss = DrivenBy(genes.presence(0), {"present": 1})
    again = genomes.simulate_genomes_family(TREE, loss=loss, initial_families=1, **RUN)
    assert independence(genes.presence(0), again.presence(0)) > LEVEL


def test_python_flags_and_model_files_agree_wherever_a_trait_stands(run):
    tables = {"mass": "[traits.mass]\nrate = 1\n", "beak": "[traits.beak]\nrate = 1\n"}
    trees = species.simulate_species_tree(1.0, until_extant=5, replicates=4, seed=1)
    assert run("species cli --until-extant 5 --replicates 4 --seed 1")[0]
    for order in ["mass"], ["mass", "beak"], ["beak", "mass"]:
        text = "replicates = 4\nseed = 1\n[species]\nbirth = 1\nuntil_extant = 5\n"
        Path("m.toml").write_text(text + "".join(map(tables.get, order)))
        study.run("m.toml", "study", overwrite=True)
        for name in order:
            assert run(f"traits cli --name {name} --seed 1")[0]
            for folder in "study", "cli":
                found = zombi_jax.load(f"{folder}/traits_{name}")
                assert_same_traits(found, simulate_continuous(trees, name=name, seed=1))
