"""The `zombi-jax` command."""
