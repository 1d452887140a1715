"""Times zombi_jax beside its peers. Run `python -m benchmarks`."""
