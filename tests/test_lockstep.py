"""What a GPU needs of lockstep, as far as a CPU can tell."""

import os
import subprocess
import sys
from pathlib import Path

SEVERAL_DEVICES = """
import jax
from checks import assert_same_trees
from zombi_jax import Execution, species
from zombi_jax.engine import lockstep

used, original = set(), lockstep.compile_block

def spy(*arguments):
    built = original(*arguments)
    used.update(*(each.device_set for each in jax.tree.leaves(built.output_shardings)))
    return built

def run(workers):
    settings = Execution("lockstep", chunk_size=50, workers=workers)
    return species.simulate_species_tree(1, total_time=2, replicates=600, seed=1, execution=settings)

lockstep.compile_block = spy
alone = run(1)
assert used == {jax.local_devices()[0]}
assert_same_trees(run(3), alone)
assert used == set(jax.local_devices()) and len(used) == 3
"""


def test_every_device_gets_work_and_gives_the_same_replicates():
    tests = Path(__file__).parent
    variables = {
        "JAX_PLATFORMS": "cpu",
        "XLA_FLAGS": "--xla_force_host_platform_device_count=3",
        "PYTHONPATH": os.pathsep.join([str(tests), str(tests.parent)]),
    }
    subprocess.run([sys.executable, "-c", SEVERAL_DEVICES], env=os.environ | variables, check=True)
