"""Checks of what users pass: numbers and their bounds, labels, first states, and values that JAX traces."""
