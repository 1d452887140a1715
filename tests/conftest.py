"""Fixtures of several test files."""

import functools
import gc
import os
import signal
import sys
import tempfile

import psutil
import pytest

from zombi_jax.cli.app import main

# The workers and the commands that they start share what they compile, but no two runs of the tests do.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    COMPILED = tempfile.TemporaryDirectory()
    os.environ |= {
        "JAX_COMPILATION_CACHE_DIR": COMPILED.name,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
# As in `benchmarks/h100.py`, which may be imported after another test file has started JAX.
os.environ.setdefault("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "1")
ROOM = {"bytes": 4.5e9}  # of a worker, between two test files


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Puts a docstring's example that compiles a large program into the slow tier."""
    for item in items:
        if item.nodeid.endswith("simulate.simulate_genomes_nucleotide"):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True, scope="module")
def bounded_memory():
    """Drops the compiled programs when they take too much room. Those of the slow tier add up to 20 GB."""
    yield
    if (size := psutil.Process().memory_info().rss) > ROOM["bytes"]:
        ROOM["bytes"] = size + 3e8  # the process keeps what is freed, and uses it again
        for each in gc.get_objects():
            is_cache = type(each) is type(functools.cache(len))
            if is_cache and getattr(each, "__module__", "").startswith(("zombi_jax", "test_")):
                each.cache_clear()
        sys.modules["jax"].clear_caches()
        gc.collect()


@pytest.fixture
def ending(tmp_path, monkeypatch):
    """Runs a command in a fresh folder, and gives what it exits with: a status or a message."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)

    def ending(words, *more):
        monkeypatch.setattr(sys, "argv", ["zombi-jax", *words.split(), *more])
        with pytest.raises(SystemExit) as raised:
            main()
        return raised.value.code

    return ending


@pytest.fixture
def run(ending, capsys):
    """The same, but it gives whether the command succeeded and all that it said."""

    def run(words, *more):
        code = ending(words, *more)
        return not code, "".join(capsys.readouterr()) + (code if isinstance(code, str) else "")

    return run
