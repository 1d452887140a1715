"""With any one rate absurdly high, a run is refused, and the error names that rate and no other."""

import re

import numpy as np
import pytest

from zombi_jax import LimitError, Status, genomes, gillespie, joint, models, species, traits
from zombi_jax.engine import fused
from zombi_jax.genomes.log import EVENTS
from zombi_jax.rates import scope
from zombi_jax.rates.modifiers import ByLineage, OnTime, OnTotalDiversity

TREE = species.parse_trees("((a:1,b:1):1,c:2):1;")  # of length 6
SMALL = dict(max_events=20_000, seed=1)
ORDINARY = dict.fromkeys(EVENTS, 0.1)
EXPLOSIVE = [name for name in EVENTS if name != "loss"]  # a genome that loses its genes has no more events


def blamed(call, *arguments, **keywords):
    """The rates that the error tells the user to lower."""
    with pytest.raises(LimitError) as raised:
        call(*arguments, **keywords)
    return re.search(r"[Ll]ower ([\w ]+)", str(raised.value))[1].split(" and ")


@pytest.mark.parametrize("name", EXPLOSIVE)
@pytest.mark.parametrize("trace", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_each_rate_of_ordered_genomes(name, trace):
    """With a trace, every replicate is really taken to the limit."""
    assert blamed(genomes.simulate_genomes_ordered, TREE, **ORDINARY | {name: 1e8}, **SMALL, trace=trace) == [
        name
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["duplication", "transfer", "origination"])
@pytest.mark.parametrize("more", [{}, dict(max_family_size=5)], ids=["independent", "coupled"])
def test_each_rate_of_gene_families(name, more):
    rates = {each: (1e8 if each == name else 0.01) * OnTotalDiversity(100) for each in EVENTS[:4]}
    assert blamed(genomes.simulate_genomes_family, TREE, **rates, **more, **SMALL, replicates=50) == [name]


@pytest.mark.slow
def test_a_family_that_explodes_is_stopped_before_its_stack_fills_the_memory(monkeypatch):
    monkeypatch.setattr(fused, "host_memory", lambda: 2**29)
    assert blamed(genomes.simulate_genomes_family, TREE, duplication=1e8, seed=1) == ["duplication"]


@pytest.mark.slow
def test_rates_that_share_the_events_share_the_blame():
    rates = dict(origination=scope.Global(1e8), loss=1e9, initial_families=0)
    assert set(blamed(genomes.simulate_genomes_family, TREE, **rates, **SMALL)) == {"origination", "loss"}


def test_the_source_of_very_many_families_is_named_before_their_ordinary_rates():
    rates = dict(duplication=3.0, loss=3.0, max_events=10**5, seed=1)
    for source in dict(origination=5000.0), dict(initial_families=10**5):
        assert blamed(genomes.simulate_genomes_family, TREE, **rates, **source)[0] in source


@pytest.mark.slow
def test_founders_and_overflows_are_named():
    assert blamed(genomes.simulate_genomes_family, TREE, initial_families=10**5, **SMALL) == [
        "initial_families or root_copies"
    ]
    assert blamed(genomes.simulate_genomes_family, TREE, transfer=1e308, loss=1, replacement=True) == [
        "transfer"
    ]


def test_searching_many_chromosomes_counts_towards_the_limit():
    model = dict(ORDINARY, chromosome_origination=2000.0, max_events=10**5, seed=1)  # 12,000 events
    assert blamed(genomes.simulate_genomes_ordered, TREE, **model) == ["chromosome_origination"]


@pytest.mark.slow
@pytest.mark.parametrize("record", ["history", "counts"])
@pytest.mark.parametrize("call", [genomes.simulate_genomes_family, genomes.simulate_genomes_ordered])
def test_replicates_that_are_sure_to_pass_the_limit_are_flagged_as_if_they_had_run(call, record):
    model = dict(origination=[1, 1e8, 2, 1e300], loss=0.3, record=record, **SMALL)
    spared, run = (call(TREE, **model, on_limit="flag", trace=trace) for trace in (False, True))
    assert spared.status.tolist() == run.status.tolist() == [0, Status.EVENT_LIMIT] * 2
    np.testing.assert_equal(spared.event_counts, run.event_counts)
    np.testing.assert_array_equal(spared.profiles, run.profiles)
    with pytest.raises(LimitError, match=r"replicate 1 would pass .* origination would make about 6.0e\+08"):
        call(TREE, **model)


def test_a_high_rate_that_hardly_applies_is_not_refused():
    for rate in 1e8 * OnTime({0: 1, 1e-6: 0}), 1e8 * OnTime({0: 0, 9: 1}):
        assert genomes.simulate_genomes_family(TREE, origination=rate, **SMALL).status.tolist() == [0]


@pytest.mark.parametrize(
    ("keywords", "names"),
    [
        (dict(birth=1e9, max_lineages=1000), {"birth"}),
        (dict(birth=scope.Global(1e9), death=1e6), {"birth", "death"}),
        (dict(birth=1, fossils=1e9), {"fossils"}),
    ],
)
def test_each_rate_of_species_trees(keywords, names):
    assert set(blamed(species.simulate_species_tree, **keywords, total_time=1, **SMALL)) == names


@pytest.mark.parametrize("name", ["birth", "switch"])
def test_each_rate_of_a_joint_run(name):
    rates = dict(birth=1.0, switch=1.0) | {name: 1e9}
    trait = traits.discrete(states=2, switch=rates["switch"])
    assert blamed(joint.simulate_joint, birth=rates["birth"], trait=trait, total_time=1, **SMALL) == [name]


@pytest.mark.parametrize(
    ("keywords", "names"),
    [
        (dict(birth=1e308, death=1.0), ["birth"]),
        (dict(birth=1.0, death=[1.0, 1e308], start="crown"), ["death"]),
        (dict(birth=1e308, death=1e308), ["birth", "death"]),
        (dict(birth=1e20 * OnTime({0: 0, 0.9: 1}), death=1e10 * OnTime({0: 0, 0.5: 1e300})), ["death"]),
    ],
)
def test_the_rate_of_a_tree_that_overflows_is_named(keywords, names):
    assert blamed(species.simulate_species_tree, **keywords, total_time=1, **SMALL) == names


@pytest.mark.parametrize("name", ["birth", "death", "switch"])
def test_the_rate_of_a_joint_run_that_overflows_is_named(name):
    rates = dict(birth=1.0, death=1.0, switch=1.0) | {name: 1e308}
    trait = traits.discrete(states=2, switch=rates.pop("switch"))
    with pytest.raises(LimitError, match=f"overflowed; lower {name},"):
        joint.simulate_joint(**rates, trait=trait, start="crown", total_time=1, **SMALL)


def test_a_condition_that_is_not_met_for_all_the_switches_names_them():
    model = dict(birth=1e-9, death=1.0, trait=traits.discrete(states=2, switch=500), until_extant=5)
    with pytest.raises(LimitError, match=r"did not meet .* last attempt, switch made"):
        joint.simulate_joint(**model, **SMALL)


def test_a_history_blames_its_switches_or_its_tree():
    with pytest.raises(LimitError, match="Most came from switch"):
        traits.simulate_discrete(TREE, states=2, switch=1e9, **SMALL)
    with pytest.raises(LimitError, match="tree alone has 5 segments"):
        traits.simulate_discrete(TREE, states=2, switch=1e-9, max_events=3)


def test_reactions_and_chains():
    network = gillespie.Reactions({"A -> B": 1.0, "C -> 2 C": 1e9}, start={"A": 5, "C": 1})
    with pytest.raises(LimitError, match="channel 'C -> 2 C' made 100%"):
        gillespie.simulate(network, total_time=1, **SMALL)
    chain = gillespie.MarkovChain([[-1e3, 1e3, 0], [0, -1e9, 1e9], [0, 1e9, -1e9]], start=0)
    with pytest.raises(LimitError, match=r"to and from state [12], whose exit rate is 1e\+09\."):
        gillespie.simulate(chain, total_time=1, **SMALL)
    slowed = gillespie.MarkovChain(np.array([[-1, 1], [1, -1]]) * OnTime({0: 1, 0.5: 3e8, 0.9: 1}))
    with pytest.raises(LimitError, match=r"exit rate is 3e\+08\."):
        gillespie.simulate(slowed, total_time=1, **SMALL)


def test_large_networks_name_one_reaction_or_say_that_many_share_the_events():
    ring = {f"X{i} -> X{(i + 1) % 300}": np.array([1.0, 1e6]) for i in range(300)}
    network = gillespie.Reactions(ring | {"A -> 2 A": np.array([1e9, 0])}, start={"A": 1, "X0": 5})
    with pytest.raises(LimitError, match="channel 'A -> 2 A' made 100%"):
        gillespie.simulate(network, total_time=1, **SMALL)
    network = gillespie.Reactions(ring | {"A -> 2 A": 0}, start={"A": 1, "X0": 5})
    with pytest.raises(LimitError, match=r"shared by 300 channels, of which 'X\d+ -> X\d+' made the most"):
        gillespie.simulate(network, total_time=1, **SMALL)


def with_one_catalyst(count):
    reactions = {f"E + X{i} -> 2 E + X{i}": 1.0 for i in range(count)}
    return gillespie.Reactions(reactions, {"E": 1} | {f"X{i}": 1 for i in range(count)})


def test_only_costly_steps_lower_the_default_limit_and_a_given_one_stands():
    ring = gillespie.Reactions({f"X{i} -> X{(i + 1) % 400}": 1.0 for i in range(400)}, {"X0": 1})
    joint_run = dict(trait=traits.discrete(states=60, switch=1), total_time=1)
    for model, keywords, expected in [
        (models.JumpProcess, dict(model=with_one_catalyst(200), total_time=1), 30_000_000),
        (models.JumpProcess, dict(model=ring, total_time=1), 30_000_000),
        (models.JumpProcess, dict(model=with_one_catalyst(400), total_time=1), 15_000_000),
        (models.JumpProcess, dict(model=ring, total_time=1, history=True), 2_142_857),
        (models.DiscreteTrait, dict(states=500, switch=1), 30_000_000),
        (models.DiscreteTrait, dict(states=501, switch=1), 15_000_000),
        (models.StateDependent, joint_run | dict(birth=1), 30_000_000),
        (models.StateDependent, joint_run | dict(birth=ByLineage(0.1)), 10_000_000),
    ]:
        assert model.of(**keywords).max_events == expected
        assert model.of(**keywords, max_events=30_000_000).max_events == 30_000_000


@pytest.mark.slow
def test_a_densely_linked_network_is_refused_at_its_lower_limit():
    with pytest.raises(LimitError, match="max_events=6,000,000"):
        gillespie.simulate(with_one_catalyst(1000), 100, seed=1)
