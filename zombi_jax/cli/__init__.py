"""The `zombi-jax` command.

`app` is the program. The command of each level is built by `simulate` from the fields of the level's models,
`levels` has what each adds to that, and `earlier` finds the stored levels that it runs on. `run`, `status`,
`export` and `validate` are the other commands. `options` has the flags that they share, and `cache` keeps
compiled programs between commands.

These modules import NumPy, JAX and whatever needs those only inside functions, so that `--help` answers at
once.
"""
