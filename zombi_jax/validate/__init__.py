"""Statistical checks that a Gillespie simulator is right, whether it is ours or any other.

`check_trace` checks single steps against the rates that the simulator recorded for them. `check_ensemble`
checks whole replicates against a generator. `check_process` simulates a model and checks it as it runs, and
`check_installation` does so for every level. Each returns a `Report`.
"""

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
