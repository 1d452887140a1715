"""Checks that a Gillespie simulator is right: ours, or any that can write a trace."""

from zombi_jax.results.trace import Trace
from zombi_jax.validate.checking import check_ensemble, check_trace, expected_counts, read_trace
from zombi_jax.validate.exact import Benchmarks, generator_benchmarks
from zombi_jax.validate.findings import Check
from zombi_jax.validate.report import Report
from zombi_jax.validate.streaming import check_process
from zombi_jax.validate.suite import check_installation

__all__ = [
    "Benchmarks",
    "Check",
    "Report",
    "Trace",
    "check_ensemble",
    "check_installation",
    "check_process",
    "check_trace",
    "expected_counts",
    "generator_benchmarks",
    "read_trace",
]
