"""Prints what a step of each level costs on an H100, by the compiler's counts, which needs no card.

With --out, it instead checks and times lockstep on JAX's default device within eight minutes, and writes one
JSON file. Each step of that is a process of its own, which is stopped when its time is up.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from zombi_jax.io.files import free_path, written_whole

ROOT = Path(__file__).parent.parent
SECONDS = 465  # which leaves some for starting and stopping
CHECKS_SHARE = 0.55  # of the time
AGREEMENT = {  # the arguments of pytest
    "levels": ("benchmarks/gpu_agreement.py", "-k", "ordinary"),
    "pure functions": ("benchmarks/gpu_agreement.py", "-k", "pure"),
    "tree models": ("tests/engine/test_addresses.py", "-k", "no_setting and lockstep and not capacity"),
    "own processes": ("tests/gillespie/test_gillespie.py", "-k", "records_and_settings"),
    "budgets": ("tests/engine/test_lockstep.py", "-k", "budget or stragglers or useful"),
}
JOBS = "trees to 100 tips", "SIR", "HKY85", "gene counts"
_STEP = "-m", "benchmarks.gpu_steps"
_PYTEST = "-m", "pytest", "-q", "-o", "addopts=", "-p", "no:cacheprovider", "--tb=short"
_SHOWN = 2000  # characters of a step's output


def run_step(words: tuple[str, ...], deadline: float) -> dict[str, Any]:
    """Run Python with these words until the deadline. Each line of JSON that it prints is a result."""
    began = time.monotonic()
    if began >= deadline:
        return {"status": "not started", "results": []}
    # Steps that run side by side must not each reserve most of the card.
    variables = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "PYTHONUNBUFFERED": "1"}
    with TemporaryFile("w+", errors="replace") as output:
        settings = {"cwd": ROOT, "env": variables, "stdout": output, "stderr": output}
        try:
            code = subprocess.run([sys.executable, *words], timeout=deadline - began, **settings).returncode
            status = "failed" if code else "passed"
        except subprocess.TimeoutExpired:
            status = "out of time"
        output.seek(0)
        lines = output.read().splitlines()
    results = [line for line in lines if line.startswith('{"') and line.endswith("}")]
    return {
        "status": status,
        "seconds": round(time.monotonic() - began, 1),
        "results": [*map(json.loads, results)],
        "output": "\n".join(line for line in lines if line not in results)[-_SHOWN:],
    }


class Report:
    """The file, which is written again after every step."""

    def __init__(self, path: Path, names: list[str]) -> None:
        self._path, self._began = path, time.monotonic()
        self.steps = {name: {"status": "not started", "results": []} for name in names}

    @property
    def passed(self) -> bool:
        return all(step["status"] == "passed" for step in self.steps.values())

    def add(self, name: str, step: dict[str, Any]) -> None:
        self.steps[name] = step
        about = next(iter(self.steps["device"]["results"]), {"device": "unknown", "is_gpu": False})
        about = about | {"passed": self.passed, "seconds": round(time.monotonic() - self._began, 1)}
        with written_whole(self._path, overwrite=True) as draft:
            draft.write_text(json.dumps(about | {"steps": self.steps}, indent=1) + "\n")
        print(f"{name}: {step['status']}", *step["results"], sep="\n  ", flush=True)


def run(path: Path, seconds: float) -> bool:
    """Whether every step passed."""
    end = time.monotonic() + seconds
    checks = {"validation": (*_STEP, "validation")} | {
        f"agreement, {name}": (*_PYTEST, *words) for name, words in AGREEMENT.items()
    }
    timings = {f"{job}, {way}": (*_STEP, way, job) for job in JOBS for way in ("ordinary", "pure")}
    report, checked = Report(path, ["device", *checks, *timings]), end - (1 - CHECKS_SHARE) * seconds
    report.add("device", run_step((*_STEP, "device"), checked))
    # The checks mostly wait for the compiler, so they share the device. A timing has it to itself.
    with ThreadPoolExecutor(min(6, len(os.sched_getaffinity(0)))) as pool:
        for name, step in zip(checks, pool.map(lambda x: run_step(x, checked), checks.values()), strict=True):
            report.add(name, step)
    for done, (name, words) in enumerate(timings.items()):
        # A timing may take half as much again as an even share of what is left.
        now = time.monotonic()
        report.add(name, run_step(words, now + (end - now) * min(1, 1.5 / (len(timings) - done))))
    return report.passed


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--out", metavar="FILE", help="check and time the device, and write this JSON file")
    parser.add_argument("--force", action="store_true", help="replace that file")
    parser.add_argument("--seconds", type=int, default=SECONDS, help="the time allowed")
    given = parser.parse_args()
    if given.out is None:
        from benchmarks import gpu_counts, gpu_pure, gpu_studies, h100

        if not h100.has_compiler():
            parser.error('the counts need the compiler for CUDA: pip install -e ".[h100]", with Python 3.12+')
        for line in chain(gpu_counts.table(), [""], gpu_pure.table(), [""], gpu_studies.tables()):
            print(line, flush=True)
        return
    try:
        sys.exit(0 if run(free_path(given.out, given.force), given.seconds) else 1)
    except OSError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
