"""Whole studies: `run` takes a model file through all its levels, and `map_replicates` runs any function.

A model file is read by `model_file` (its TOML), `expressions` (its values), `parameters`, `priors` and
`tables` (where parameters come from), `levels` (the table of each level), `process_entries` (networks and
chains) and `outputs` (what is kept).
`study` puts those together. Then `pilot` tries a few replicates, `chunk` takes each chunk through the levels,
or `reduced` does in one compiled program, `schedule` chooses between those and the devices, `writers` opens
the stored runs, and `running` directs it all.
"""

from zombi_jax.results.arrays import Arrays
from zombi_jax.study.mapping import map_replicates
from zombi_jax.study.running import run

__all__ = ["Arrays", "map_replicates", "run"]
