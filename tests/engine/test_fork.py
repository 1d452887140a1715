"""A process that is forked after a call fails at once, and one that is forked or spawned before it works."""

import subprocess
import sys

import pytest

PROGRAM = """
import multiprocessing, os, sys, warnings
from concurrent.futures import ProcessPoolExecutor

import jax, numpy as np
from scipy.stats import uniform


def settings():
    return dict(os.environ), dict(jax.config.values), multiprocessing.get_start_method(allow_none=True)


before = settings()
import zombi_jax
from zombi_jax import encode, genomes, gillespie, inference, joint, pure, sequences, species, stats, traits
from zombi_jax import validate
assert before == settings()


def grow(**more):
    return species.simulate_species_tree(1.0, until_extant=5, replicates=4, seed=1, **more)


def in_fixed_shapes():
    with jax.enable_x64(True):
        return pure.species_tree(pure.key(1), 1.0, until_extant=5, capacity=31)


CALLS = {
    "species": grow,
    "lockstep": lambda: grow(execution=zombi_jax.Execution("lockstep")),
    "continuous": lambda: traits.simulate_continuous(TREES),
    "discrete": lambda: traits.simulate_discrete(TREES, states=2, switch=1.0),
    "joint": lambda: joint.simulate_joint(birth=1, trait=traits.discrete(states=2, switch=1), total_time=1),
    "genomes": lambda: genomes.simulate_genomes_family(TREES),
    "sequences": lambda: sequences.simulate_sequences(TREES, model=sequences.hky85(), length=10),
    "chain": lambda: gillespie.simulate(gillespie.MarkovChain([[-1, 1], [1, -1]]), total_time=1),
    "statistics": lambda: stats.summarize(TREES, ["gamma"]),
    "encodings": lambda: encode.cblv(TREES, width=8),
    "map": lambda: zombi_jax.map_replicates(lambda ids: {"id": list(ids)}, 4),
    "inference": lambda: inference.simulate({"a": uniform()}, lambda drawn, *_: drawn, 4),
    "validate": lambda: validate.check_installation(),
    "pure": in_fixed_shapes,
}


def tips(name):
    return CALLS[name]().n_extant.tolist()


def in_child(method, name):
    with multiprocessing.get_context(method).Pool(1) as pool:
        try:
            return pool.apply_async(tips, [name]).get(100)
        except RuntimeError as error:
            return error


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    assert in_child("fork", "species") == [5] * 4
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
        try:
            grow(execution=zombi_jax.Execution(executor=executor))
        except RuntimeError as error:
            print("executor", error)
    TREES = grow()
    for name in CALLS:
        print(name, in_child("fork", name), flush=True)
    assert in_child("forkserver", "species") == [5] * 4
"""


@pytest.mark.slow
def test_every_call_in_a_forked_child_names_the_way_that_works(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    done = subprocess.run([sys.executable, tmp_path / "program.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert ["'spawn' or 'forkserver'" in line for line in done.stdout.splitlines()] == [True] * 15
